"""What shows only in a process of its own: imports, launchers and kills."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import muselets

TRAIN = Path(__file__).parents[2] / "train.py"


def imported(*arguments):
    script = "import sys; from muselets.commands.main import main; main(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split()), done.stdout


def test_help_shows_examples_and_loads_no_library():
    modules, screen = imported("train", "--help")
    assert "muselets train -m model=lda k=5,10,20" in screen
    assert not modules & {"numpy", "hydra", "torch"}


def test_attribution_trains_without_lightning_and_predicts_without_torch(
    styles_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data, quick = f"data.path={styles_folder}", ("cv.folds=2", "cv.repeats=1", "output_dir=out")
    assert "pytorch_lightning" not in imported("train", data, "experiment=attribution", *quick)[0]
    events = EventAccumulator("out/tensorboard").Reload()
    metrics = json.loads(Path("out/metrics.json").read_bytes())
    assert events.Scalars("headline/accuracy")[0].value == pytest.approx(metrics["headline"]["accuracy"])
    assert "figures/errors" in events.Tags()["images"] and events.PluginTagToContent("hparams")
    assert "torch" not in imported("predict", data, f"checkpoint={metrics['checkpoint']}")[0]


def test_the_script_ends_after_its_output_and_other_exit_handlers(styles_folder, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import atexit, muselets\natexit.register(print, 'farewell')\nclass Words(muselets.NgramWords): pass"
    )
    arguments = [sys.executable, "-m", "muselets", "analyze", "words._target_=mine.Words", "report=false"]
    for path, status in ((styles_folder, 0), ("missing", 1)):
        done = subprocess.run([*arguments, f"data.path={path}"], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout.endswith("farewell\n")) == (status, status == 0)


def test_predict_analyze_and_search_never_load_lightning(muselets_cli, styles_folder):
    data = f"data.path={styles_folder}"
    checkpoint = muselets_cli("train", data, "k=3", "cv.folds=2", "cv.repeats=1").metrics["checkpoint"]
    heavy = {"pytorch_lightning", "torchmetrics", "pyro", "music21"}
    assert not imported("predict", data, f"checkpoint={checkpoint}")[0] & heavy
    assert not imported("analyze", data)[0] & (heavy | {"torch"})
    assert not imported("search", data, "query=D4 E4 F4")[0] & (heavy | {"torch"})


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_sweeps_run_on_other_launchers(launcher, styles_folder, tmp_path):
    arguments = [
        "-m",
        f"hydra/launcher={launcher}",
        f"data.path={styles_folder}",
        "output_dir=out",
        "report=false",
    ]
    command = [sys.executable, TRAIN, *arguments, "classifier=none", "k=2,3"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Runs compared" in done.stdout
    assert [
        json.loads((tmp_path / f"out/{job}/metrics.json").read_text())["topics"]["k"] for job in (0, 1)
    ] == [2, 3]


def test_two_processes_leave_one_set_of_outputs(muselets_cli, styles_folder):
    arguments = "train", f"data.path={styles_folder}", "classifier=none", "k=3"
    one, two = muselets_cli(*arguments).metrics, muselets_cli(*arguments, "trainer.devices=2").metrics
    assert two["topics"]["perplexity"] == pytest.approx(one["topics"]["perplexity"], rel=0.01)
    assert (two["run"]["processes"], len(list(Path("checkpoints").iterdir()))) == (2, 2)


def test_a_killed_run_resumes_to_the_same_model(muselets_cli, styles_folder, tmp_path):
    arguments = [
        f"data.path={styles_folder}",
        "classifier=none",
        "k=3",
        "model.inference=gibbs",
        "model.max_rounds=40",
    ]
    # The fit saves every round, and hangs in its tenth, where the kill finds it.
    script = """if True:
        import time
        from muselets.commands import main, terminal
        from muselets.training import trainer
        trainer.SECONDS_APART = trainer.TRAINING_PER_SAVE = 0
        def progress(self, stage, done, total):
            if (stage, done) == ("Fitting topics", 10):
                print("fitting", flush=True)
                time.sleep(100)
        terminal.Terminal.progress = progress
        main.main()
    """
    with subprocess.Popen(
        [sys.executable, "-c", script, "train", *arguments], stdout=subprocess.PIPE, text=True
    ) as job:
        assert "fitting\n" in job.stdout
        job.send_signal(signal.SIGKILL)
    [unfinished] = (tmp_path / "checkpoints").iterdir()
    resumed, whole = (
        muselets_cli("train", *arguments, f"resume={unfinished}"),
        muselets_cli("train", *arguments),
    )
    first, second = (muselets.load(run.metrics["checkpoint"]).encoder_.topics for run in (resumed, whole))
    assert np.array_equal(first.components_, second.components_)
    assert resumed.metrics["topics"] == whole.metrics["topics"]
