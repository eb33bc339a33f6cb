import pytest
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from muselets import MuseletsError
from muselets.training import trainer
from muselets.training.monitor import GRADIENT_OPTIONS, Monitor, check_trainer_options

CPU = torch.device("cpu")


class Line(LightningModule):
    """An ordinary module, as a user would write it."""

    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        loss = (self.slope * batch[0] - batch[1]).square().mean()
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.5)


def fitted(module=None, **arguments):
    x, module = torch.linspace(-1, 1, 8), module or Line()
    data = DataLoader(TensorDataset(x, 3 * x), batch_size=4)
    trainer.fit(module, data, device=CPU, **{"max_epochs": 40} | arguments)
    return module


def test_an_ordinary_module_trains_and_logs(tmp_path):
    rounds, logger = {}, CSVLogger(tmp_path)
    module = fitted(monitor=Monitor(on_round=rounds.__setitem__, logger=logger))
    assert module.slope.item() == pytest.approx(3, abs=1e-3)
    assert list(rounds) == list(range(1, 41)) and rounds[40]["loss"] < 1e-6 < rounds[1]["loss"]
    assert len(next(tmp_path.rglob("metrics.csv")).read_text().splitlines()) == 41


def test_options_override_the_defaults():
    clipped = fitted(options={"max_steps": 1, "gradient_clip_val": 0.5})
    assert clipped.slope.item() == pytest.approx(0.05)
    assert fitted(options={"max_epochs": 2}).current_epoch == 2


def test_a_users_callbacks_join_and_replace_the_models(tmp_path):
    own, users = (EarlyStopping("loss", min_delta=100, patience=patience) for patience in (1, 3))
    module = fitted(callbacks=[own], options={"callbacks": [users, ModelCheckpoint(tmp_path)]})
    assert module.current_epoch == 4
    assert [path.name for path in tmp_path.iterdir()] == ["epoch=3-step=8.ckpt"]


def test_an_ordinary_module_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_APART", 0)
    monkeypatch.setattr(trainer, "TRAINING_PER_SAVE", 0)
    rounds, path = {}, tmp_path / "fit.ckpt"
    whole = fitted(max_epochs=4, monitor=Monitor(snapshot=path))
    resumed = fitted(max_epochs=4, monitor=Monitor(on_round=rounds.__setitem__, snapshot=path))
    assert (list(rounds), resumed.slope.item()) == ([4], whole.slope.item())


def test_divergence_is_an_error():
    with pytest.raises(MuseletsError, match="diverged"):
        fitted(Line(rate=1e6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_epoch": 1}, "no argument 'max_epoch'. Did you mean 'max_epochs'"),
        ({"precision": 16}, "trainer.precision would have no effect"),
        ({"limit_test_batches": 1}, "no effect"),
        ({"strategy": "ddp_spawn"}, "strategy must be one of auto, ddp"),
        ({"val_check_interval": 0}, "val_check_interval must be above 0"),
        ([1], "must be a dict"),
    ],
)
def test_refuses_options_that_are_unknown_or_have_no_effect(options, message):
    with pytest.raises(MuseletsError, match=message):
        check_trainer_options(options, refused=GRADIENT_OPTIONS)


def test_a_bad_value_is_one_line():
    with pytest.raises(MuseletsError, match=r"^trainer: Precision 'half' is invalid[^\n]*$"):
        fitted(options={"precision": "half"})
    with pytest.raises(MuseletsError, match=r"^trainer: `val_check_interval` \(9\) must .* batches \(2\).$"):
        fitted(options={"val_check_interval": 9})
