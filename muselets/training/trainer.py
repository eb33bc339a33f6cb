"""The one place that builds a Lightning Trainer: quiet, resumable, and leaving the process as it found it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import ClusterEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import distributed

from muselets.errors import MuseletsError

from .devices import count_devices, ignored_warnings
from .distributed import Job, KnownRank, run_together
from .monitor import Monitor, check_trainer_options
from .snapshots import FIT, FOLDS, check_same, read_snapshot, write_snapshot

SECONDS_APART = 2.0  # between snapshots, at least
TRAINING_PER_SAVE = 20  # saving may take a twentieth of the time
_TRAINING_PER_EVALUATION = 10  # and held-out perplexity a tenth
_FIRST_ROUNDS = 5  # are always evaluated, so that even a quick fit draws a curve

_CHATTY_LOGGERS = (
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators.cuda",
    "lightning_fabric.utilities.rank_zero",
    "lightning_fabric.utilities.distributed",
)
_NEEDLESS_WARNINGS = (
    r".*(configure_optimizers` returned `None`|isinstance\(treespec, LeafSpec\)|PU available but not used"
    r"|does not have many workers|`srun` command is available|smaller than the logging interval)"
)
_LIGHTNING_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "CUDA_DEVICE_ORDER")
# A Trainer's teardown clears the whole process's cuBLAS workspaces.
_one_gpu_fit_at_a_time = threading.RLock()


def fit(
    module: LightningModule,
    data: Any,
    *,
    device: torch.device,
    options: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    monitor: Monitor | None = None,
    **trainer_defaults: Any,
) -> Trainer:
    """Train `module` in place, and return the finished Trainer. Fits may run on several threads at once.

    Parameters
    ----------
    module : LightningModule
        Any LightningModule. If it has `heldout_perplexity(X)`, that is logged for `monitor.heldout`.
    data
        A LightningDataModule, a DataLoader, or None if the module has its own. If their owner has `digest()`,
        a snapshot of other data is refused.
    device : torch.device
        From `choose_device`. It stands in for the Trainer's `accelerator`.
    options : Mapping[str, Any] or None, default=None
        The user's Trainer arguments, which override `trainer_defaults`. Their `callbacks` join the model's
        own, and replace any of the same class.
    callbacks : sequence of Callback, default=()
        The model's own, such as `EarlyStopping`.
    monitor : Monitor or None, default=None
        Where to log, report progress and save snapshots.
    trainer_defaults
        The model's Trainer arguments, such as `max_epochs`, `devices` and `num_nodes`. Unless asked for,
        there is no logger, checkpoint, progress bar, summary or sanity check.
    """
    check_trainer_options(options)
    monitor, options = monitor or Monitor(), dict(options or {})
    users = _listed(options.pop("callbacks", None))
    if not all(isinstance(callback, Callback) for callback in users):
        raise MuseletsError(f"trainer.callbacks must be Lightning callbacks, not {users!r}")
    callbacks = [own for own in callbacks if type(own) not in map(type, users)] + users
    settings: dict[str, Any] = {"num_nodes": 1} | trainer_defaults | options | {"accelerator": device.type}
    settings["devices"] = count_devices(settings.get("devices", 1), settings["num_nodes"], device)
    logger = monitor.logger
    if logger is None and monitor.log_dir:
        logger = TensorBoardLogger(monitor.log_dir, name="", version="", default_hp_metric=False)

    def job_of(rank: int) -> Job:
        snapshot = None
        if monitor.snapshot and rank:
            snapshot = _SnapshotFile(monitor.snapshot)
        elif monitor.snapshot:
            snapshot = _SnapshotFile(monitor.snapshot, _identity(module, data, settings), monitor.on_warning)
        own = settings | {"logger": False} if rank else {"logger": logger or False} | settings
        progress = _Progress(Monitor() if rank else monitor)
        return partial(_fit, module, data, [*callbacks, progress], snapshot, own)

    on_gpu = device.type == "cuda"
    with _one_gpu_fit_at_a_time if on_gpu else nullcontext():
        if settings["devices"] * settings["num_nodes"] == 1:
            return job_of(0)(KnownRank())
        return run_together(job_of, settings["devices"], settings["num_nodes"], on_gpu)


def _fit(
    module: LightningModule,
    data: Any,
    callbacks: list[Callback],
    snapshot: "_SnapshotFile | None",
    settings: dict[str, Any],
    environment: ClusterEnvironment,
) -> Trainer:
    """One process's part in a fit."""
    is_distributed = settings["devices"] * settings["num_nodes"] > 1
    plugins, resumed = [environment, *_listed(settings.get("plugins"))], None
    if snapshot:
        if is_distributed:  # only the first process touches the file, so nodes need no common disk
            if settings["accelerator"] == "cuda":
                torch.cuda.set_device(environment.local_rank())
            distributed.broadcast_object_list(shared := [snapshot.saved])
            snapshot.saved = shared[0]
        callbacks, plugins = [*callbacks, _Snapshots(snapshot.path)], [*plugins, snapshot]
        settings = settings | {"enable_checkpointing": True}
        resumed = snapshot.path if snapshot.saved else None
    defaults: dict[str, Any] = {
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    strategy = _DataParallel() if is_distributed else "auto"
    arguments: dict[str, Any] = defaults | settings | {"plugins": plugins, "strategy": strategy}
    with _process_state.kept(), ignored_warnings(_NEEDLESS_WARNINGS), _PlainSignals() as signals:
        trainer = None
        try:
            trainer = Trainer(**arguments, callbacks=[signals, *callbacks])
            trainer.fit(module, data, ckpt_path=resumed)
        except (MisconfigurationException, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())
            if reason.startswith("`val_check_interval`"):  # Lightning checks this one only during the fit
                reason = reason.partition(" If you")[0]
            elif trainer and not isinstance(error, MisconfigurationException):
                raise  # from the module, and no bad setting
            raise MuseletsError(f"trainer: {reason}") from error
    _check_finite(module)
    return trainer


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [] if value is None else [value]


def _check_finite(module: LightningModule) -> None:
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise MuseletsError("Training diverged: the weights are no longer finite. Lower the learning rate")


class _DataParallel(DDPStrategy):
    def configure_ddp(self) -> None:
        # torch refuses to wrap a module that has no gradients to average; such a one reduces its own sums.
        if self.model and any(parameter.requires_grad for parameter in self.model.parameters()):
            super().configure_ddp()


class _Progress(Callback):
    """Passes each epoch's metrics to `on_round`, and now and then adds the held-out perplexity."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.next_evaluation = monitor, 0.0
        self.latest: dict[str, float] = {}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        number, started = trainer.current_epoch + 1, time.monotonic()
        # Every process must ask for these, as that is when logged values are synchronised.
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        evaluate = getattr(module, "heldout_perplexity", None)
        is_due = number <= _FIRST_ROUNDS or started >= self.next_evaluation or _is_last_epoch(trainer)
        if evaluate and self.monitor.heldout is not None and is_due:
            with suppress(MuseletsError):  # held-out pieces with nothing to score must not stop the fit
                metrics["perplexity"] = evaluate(self.monitor.heldout)
                for logger in trainer.loggers:
                    logger.log_metrics({"perplexity": metrics["perplexity"]}, trainer.global_step - 1)
            self.next_evaluation = started + _TRAINING_PER_EVALUATION * (time.monotonic() - started)
        self.latest |= metrics
        if self.monitor.on_round:
            self.monitor.on_round(number, metrics)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if isinstance(trainer.logger, TensorBoardLogger):  # it lists the settings only beside some metric
            final = {f"final/{name}": value for name, value in self.latest.items()}
            trainer.logger.log_hyperparams(dict(module.hparams), final)


def _is_last_epoch(trainer: Trainer) -> bool:
    return trainer.should_stop or trainer.fit_loop.done


class _Snapshots(Checkpoint):
    """Saves between epochs, from where a fit resumes exactly. `ModelCheckpoint`'s timer saves within one."""

    def __init__(self, path: Path) -> None:
        self.path, self.due = path, time.monotonic() + SECONDS_APART

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        started = time.monotonic()
        if trainer.strategy.broadcast(started >= self.due and not _is_last_epoch(trainer)):
            _check_finite(module)
            trainer.save_checkpoint(self.path, weights_only=False)  # with the optimisers and callbacks
            now = time.monotonic()
            self.due = now + max(SECONDS_APART, TRAINING_PER_SAVE * (now - started))

    def state_dict(self) -> dict[str, Any]:
        """Lightning keeps no random state, on which shuffling and dropout depend."""
        on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return {"cpu": torch.get_rng_state(), "cuda": on_gpus}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        torch.set_rng_state(state["cpu"])
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])


class _SnapshotFile(TorchCheckpointIO):
    """A Lightning checkpoint that is written atomically, and read only if it is whole and from the same fit.

    Only the first process has an `identity`, and touches the file.
    """

    def __init__(
        self, path: Path, identity: dict[str, Any] | None = None, on_warning: Callable[[str], None] = print
    ) -> None:
        super().__init__()
        self.path, self.identity, self.on_warning = Path(path), identity, on_warning
        saved = read_snapshot(self.path) if identity else {}
        if identity and FIT in saved:
            check_same(self.path, saved[FIT], identity)
        self.folds = {FOLDS: saved.pop(FOLDS)} if FOLDS in saved else {}
        self.saved, self.has_room = saved or None, True

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path) != self.path:  # a user's own ModelCheckpoint
            return super().save_checkpoint(checkpoint, path, storage_options)
        checkpoint.pop(LightningModule.CHECKPOINT_HYPER_PARAMS_KEY, None)  # may hold any object
        if self.has_room:
            entries = checkpoint | self.folds | {FIT: self.identity}
            self.has_room = write_snapshot(self.path, entries, self.on_warning)
        return None

    def load_checkpoint(self, *_: Any, **__: Any) -> Any:
        saved, self.saved = self.saved, None
        return saved


def _identity(module: LightningModule, data: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """What a resumed fit must share with the interrupted one. Each kind of device gives another fit."""
    named = {name: value for name, value in module.hparams.items() if name not in settings}
    named |= {f"trainer.{name}": value for name, value in settings.items()}
    plain = {name: value for name, value in named.items() if type(value) in (bool, int, float, str)}
    owner: Any = module if data is None else data
    return (
        {"model": type(module).__name__}
        | plain
        | {"data": owner.digest() if hasattr(owner, "digest") else ""}
    )


class _PlainSignals(Callback):
    """Lightning's handlers turn Ctrl-C into SystemExit, and a kill into a late, successful exit."""

    def __enter__(self) -> Callback:
        is_main = threading.current_thread() is threading.main_thread()
        self.handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM) if is_main}
        return self

    def on_train_start(self, *_: Any) -> None:
        for number, handler in self.handlers.items():
            if handler is not None:
                signal.signal(number, handler)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.on_train_start()
        if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None


class _ProcessState:
    """Hides Lightning's banners while any thread fits. The last one puts back what a Trainer changes."""

    def __init__(self) -> None:
        self.lock, self.undo = threading.Lock(), ExitStack()
        self.threads: list[int] = []

    @contextmanager
    def kept(self) -> Iterator[None]:
        with self.lock:
            if not self.threads:
                self._remember()
            self.threads.append(threading.get_ident())
        try:
            yield
        finally:
            with self.lock:
                self.threads.remove(threading.get_ident())
                if not self.threads:
                    self.undo.close()

    def _remember(self) -> None:
        for logger in map(logging.getLogger, _CHATTY_LOGGERS):
            logger.addFilter(self)
            self.undo.callback(logger.removeFilter, self)
        for name in _LIGHTNING_VARIABLES:
            if name in os.environ:
                self.undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                self.undo.callback(os.environ.pop, name, None)
        self.undo.callback(torch.set_rng_state, torch.get_rng_state())  # every DataLoader draws a seed
        self.undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        self.undo.callback(_set_determinism, torch.get_deterministic_debug_mode())

    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or record.thread not in self.threads


def _set_determinism(mode: int) -> None:
    if mode != torch.get_deterministic_debug_mode():  # the setter imports torch's compiler
        torch.use_deterministic_algorithms(mode > 0, warn_only=mode == 1)


_process_state = _ProcessState()
