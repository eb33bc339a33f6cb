"""`muselets train`: read a corpus, fit topics, cross-validate classifiers, save a checkpoint and a report."""

import secrets
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from sklearn.base import RegressorMixin

from muselets import report
from muselets.classifiers.base import Classifier
from muselets.classifiers.regression import RidgeRegression
from muselets.commands.logs import Loggers
from muselets.commands.run import Run, check_writable, quickly_imported
from muselets.commands.settings import build_model
from muselets.commands.terminal import TOPICS_SHOWN, Terminal
from muselets.corpus import Corpus
from muselets.errors import MuseletsError
from muselets.evaluation.folds import CrossValidation
from muselets.evaluation.profile_grid import check_grid
from muselets.evaluation.topic_summary import TopicSummary
from muselets.pipeline.checkpoint import save
from muselets.pipeline.model import MusicModel
from muselets.pipeline.regression import MusicRegressor
from muselets.studies.dating import RegressionStudy, run_regression
from muselets.studies.study import Hooks, Study, fit_features, run_study, without_test_split
from muselets.training.devices import check_launch, choose_device, count_devices, is_main_process

_LINES_PER_TOPIC = 4
_TITLE_LENGTH = 36


def execute(run: Run) -> float | None:
    """Returns what a sweeper should minimise: the balanced error in validation, or else the perplexity."""
    settings, loggers = run.settings, Loggers(run)
    model, cv = build_model(settings), CrossValidation(**settings["cv"])
    if settings["target"]:
        return _train_regressor(run, _regressor_of(run, model), cv, loggers)
    if any(isinstance(each, RegressorMixin) for each in model.named_classifiers.values()):
        raise MuseletsError("This model estimates a number, so it needs target=COLUMN, such as target=year")
    if model.topics is None and not model.named_classifiers:
        raise MuseletsError(
            "model=none with classifier=none leaves nothing to fit. For words alone, see `muselets analyze`"
        )
    if settings["grid"]:
        check_grid(model, settings["grid"])
    if run.job is None:  # a launcher's jobs are single runs, whatever started them
        check_launch(settings["trainer"]["devices"], settings["trainer"]["num_nodes"])
    checkpoint = _checkpoint_path(run)
    hooks = _hooks(run, checkpoint, loggers, model.topics, *model.named_classifiers.values())

    corpus = run.read_corpus()
    if not is_main_process() and run.job is None:  # it takes part in the distributed fits, and writes nothing
        fit_features(without_test_split(corpus)[0], model, cv, Hooks(snapshot=hooks.snapshot))
        return None
    with _resumable(hooks, is_own=not settings["resume"]):
        options = {"second": run.read_second_corpus(), "grid": settings["grid"], "seed": settings["seed"]}
        options |= run.column_options("by", "unit") | {"candidate": str(settings["candidate"] or "")}
        study = run_study(corpus, model, cv=cv, hooks=hooks, **options)
        _publish(run, study, study.model.classifiers_.values(), checkpoint, loggers)
    if validation := study.validation:
        outcome = validation.headline if study.is_cross_validated else validation.classifiers[validation.best]
        return 1 - outcome.scores.balanced_accuracy
    return study.heldout.perplexity if study.heldout else None


def _train_regressor(run: Run, model: MusicRegressor, cv: CrossValidation, loggers: Loggers) -> float:
    checkpoint = _checkpoint_path(run)
    hooks, corpus = _hooks(run, checkpoint, loggers, model.topics, model.regressor), run.read_corpus()
    with _resumable(hooks, is_own=not run.settings["resume"]):
        options = run.column_options("target", "by", "unit")
        study = run_regression(corpus, model, cv=cv, second=run.read_second_corpus(), hooks=hooks, **options)
        _publish(run, study, [study.model.regressor_], checkpoint, loggers)
    return study.validation.errors().mae


def _regressor_of(run: Run, model: MusicModel) -> MusicRegressor:
    """The model with a regressor in the classifier's place: the one named there, or else ridge regression."""
    settings, parts = run.settings, list(model.named_classifiers.values())
    for key in ("candidate", "grid"):
        if settings[key]:
            raise MuseletsError(f"{key} has no effect with target=COLUMN")
    if (settings["trainer"]["devices"], settings["trainer"]["num_nodes"]) not in ((1, 1), ("auto", 1)):
        raise MuseletsError("target=COLUMN runs in one process: set trainer.devices=1")
    asked = [each for each in run.overrides if each.lstrip("+").startswith("classifier")]
    if set(asked) <= {"classifier=ridge"} and all(isinstance(each, Classifier) for each in parts):
        parts = []  # the default classifiers, or those of an experiment
    if len(parts) > 1:
        raise MuseletsError("target=COLUMN takes one regressor. To compare several, sweep with -m")
    default = RidgeRegression(seed=settings["seed"], accelerator=settings["trainer"]["accelerator"])
    regressor = MusicRegressor(model.words, model.topics, parts[0] if parts else default, model.length_cap)
    regressor.check()
    return regressor


def _hooks(run: Run, checkpoint: Path, loggers: Loggers, features: object, *last_steps: object) -> Hooks:
    """A model that has nothing to log does without Lightning, whose import takes seconds."""
    snapshot = Path(run.settings["resume"] or checkpoint.with_suffix(".unfinished.ckpt")).expanduser()
    hooks = Hooks(run.terminal.progress, partial(run.terminal.say, is_warning=True), snapshot=snapshot)
    if any(hasattr(step, "trainer") for step in (features, *last_steps)):
        quickly_imported("muselets.training.trainer")
    elif features is None:
        return hooks
    return replace(hooks, logger=loggers)


def _publish(
    run: Run, study: Study | RegressionStudy, last_steps: Iterable[object], checkpoint: Path, loggers: Loggers
) -> None:
    trainer, steps = run.settings["trainer"], (study.model.encoder_.topics, *last_steps)
    on_gpu = any(getattr(step, "device_", "cpu") == "cuda" for step in steps)
    device = choose_device("gpu" if on_gpu else "cpu", work=0)
    processes = count_devices(trainer["devices"], trainer["num_nodes"], device) * trainer["num_nodes"]
    run.about = {"device": device.type, "processes": processes}
    with run.publishing(study, study.whole_corpus, "checkpoint", "log") as metrics:
        metrics["checkpoint"] = None
        with run.attempt("checkpoint"):
            save(study.model, checkpoint)
            metrics["checkpoint"] = str(checkpoint.absolute())
        if isinstance(study, Study):
            _show(run.terminal, study)
        else:
            _show_errors(run.terminal, study)
        run.terminal.trends(study.trends)
        kind = "train_report" if isinstance(study, Study) else "regression_report"
        page = run.conclude(study.findings(), lambda findings: getattr(report, kind)(study, findings))
        with run.attempt("log"):
            loggers.log_results(metrics, page)
        saved = f" Checkpoint: {checkpoint}" if metrics["checkpoint"] else ""
        run.terminal.say(f"Ran on the {'GPU' if on_gpu else 'CPU'}.{saved}")


@contextmanager
def _resumable(hooks: Hooks, is_own: bool) -> Iterator[None]:
    """Say how to go on after Ctrl-C or a full disk. A run that finishes removes its own snapshot."""
    assert hooks.snapshot and hooks.heldout_snapshot
    try:
        yield
    except (KeyboardInterrupt, OSError, MemoryError):
        if hooks.snapshot.exists():
            hooks.on_warning(f"To go on, repeat the command with resume={shlex.quote(str(hooks.snapshot))}")
        raise
    if is_own:
        hooks.snapshot.unlink(missing_ok=True)
    hooks.heldout_snapshot.unlink(missing_ok=True)


def _checkpoint_path(run: Run) -> Path:
    folder, model = Path(run.settings["checkpoint_dir"]).expanduser(), run.settings["model"]
    check_writable(folder, "checkpoint_dir")
    about = model.get("_target_", "no_topics").rpartition(".")[2].lower()
    size = f"_k{model['k']}" if "k" in model else ""
    return folder / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}_{about}{size}.ckpt"


def _show(terminal: Terminal, study: Study) -> None:
    if study.topics:
        words, reads_words = study.model.words, study.model.encoder_.reads_words
        title = "Topics"
        if reads_words and getattr(words, "transpose", False):
            title += ", with pieces moved to C major or A minor"
        # Of several kinds of word, the likeliest are the same few rhythms in every topic.
        is_mixed = reads_words and len(words.views) > 1
        sizes = ["share"] if study.topics[0].recurs is None else ["share", "recurs"]
        kind = "distinctive words" if is_mixed else "top words"
        header = ["topic", *sizes, kind, "typical pieces", "tracks"]
        shown = (_topic_row(topic, study.corpus, is_mixed) for topic in study.topics[:TOPICS_SHOWN])
        terminal.table(title, header, shown, (len(study.topics), "topics.csv"), spaced=True)
    titles = {"cv": f"Cross-validation: {study.folds.count} folds x {len(study.folds.fold)}"}
    if study.test:
        titles["test"] = f"Unseen pieces of {study.test.name}"
    for pieces, title in titles.items():
        rows = [_score_cells(*row[1:]) for row in study.tables().get("scores", ()) if row[0] == pieces]
        header = ["classifier", "accuracy", "balanced", "macro F1"]
        header.append("on training" if pieces == "cv" else "among all labels")
        terminal.table(f"{title}, with 95% intervals", header, rows)
    if grid := study.tables().get("profile_grid"):
        rows = [[n, *map("{:.0%}".format, row)] for n, *row in grid]
        terminal.table("Accuracy by n and profile size", grid.header, rows)


def _show_errors(terminal: Terminal, study: RegressionStudy) -> None:
    shown = study.model.shown_error
    for pieces, trial in study.trials.items():
        rows = []
        for name in trial.answers:
            mae, (low, high), unit_mae, median, *_ = trial.errors(name)
            mean = f"{shown(mae)} ({shown(low)}-{shown(high)})"
            rows.append([f"{name} (baseline)" if name else study.name, mean, shown(median), shown(unit_mae)])
        where = f"on {study.test.name}" if study.test and pieces == "test" else f"with {study.units} held out"
        header = ["estimate", "mean error", "median error", f"mean over {study.units.noun}s"]
        terminal.table(f"Errors in {study.column.name} {where}, with 95% intervals", header, rows)


def _score_cells(name: str, kind: str, *rates: float) -> list[str]:
    ranged = [f"{rate:.1%} ({100 * low:.0f}-{100 * high:.0f})" for rate, low, high in (rates[:3], rates[3:6])]
    other = "".join(f"{rate:.1%}" for rate in rates[7:] if rate is not None and kind != "baseline")
    return [f"{name} (baseline)" if kind == "baseline" else name, *ranged, f"{rates[6]:.1%}", other]


def _topic_row(topic: TopicSummary, corpus: Corpus, distinctive: bool) -> list[str]:
    words = topic.distinctive if distinctive else topic.probable
    lines = [word.name for word in words]
    if topic.description:
        lines.insert(0, f"{topic.description[0].upper()}{topic.description[1:]}:")
    titles = (" ".join(corpus.titles[row].split()) for row in topic.typical[:_LINES_PER_TOPIC])
    return [
        topic.name.removeprefix("Topic "),
        *(f"{share:.0%}" for share in (topic.share, topic.recurs) if share is not None),
        "\n".join(lines[:_LINES_PER_TOPIC]),
        "\n".join(
            title[: _TITLE_LENGTH - 1] + "…" if len(title) > _TITLE_LENGTH else title for title in titles
        ),
        topic.tracks_in_words,
    ]
