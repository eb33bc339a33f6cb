import errno
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from muselets import LDA, MuseletsError
from muselets.training import trainer
from muselets.training.monitor import Monitor
from muselets.training.snapshots import FIT
from tests.topics.test_lda import METHODS, planted


@pytest.fixture(autouse=True)
def snapshot_every_round(monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_APART", 0)
    monkeypatch.setattr(trainer, "TRAINING_PER_SAVE", 0)


def model(**settings):
    return LDA(**{"k": 7, "max_rounds": 8, "tolerance": 1e-12, "batch_size": 100} | settings)


def interrupt(lda, path, at_round):
    def stop(number, _):
        if number == at_round:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lda.fit(planted()[0], monitor=Monitor(on_round=stop, snapshot=path))


def assert_resumes(lda, path, at_round):
    whole, rounds = pickle.dumps(vars(lda.fit(planted()[0]))), {}
    lda.fit(planted()[0], monitor=Monitor(on_round=rounds.__setitem__, snapshot=path))
    assert list(rounds) == list(range(at_round, 9))
    np.testing.assert_equal(vars(lda), pickle.loads(whole))


@pytest.mark.parametrize("inference", METHODS)
@pytest.mark.parametrize("at_round", [3, 8])
def test_a_resumed_fit_ends_at_the_uninterrupted_result(inference, at_round, tmp_path):
    interrupt(model(inference=inference), tmp_path / "fit.ckpt", at_round)
    assert_resumes(model(inference=inference), tmp_path / "fit.ckpt", at_round)


@pytest.mark.parametrize("inference", ["vem", "online"])
@pytest.mark.parametrize("at_round", [1, 2])
def test_so_does_a_fit_that_started_on_a_sample(inference, at_round, tmp_path, monkeypatch):
    monkeypatch.setattr("muselets.topics.lda.start.START_BYTES", 200_000)
    interrupt(model(inference=inference), tmp_path / "fit.ckpt", at_round)
    assert_resumes(model(inference=inference), tmp_path / "fit.ckpt", at_round)


@pytest.mark.parametrize("inference", ["vem", "cvb0"])
def test_so_does_a_fit_on_a_gpu(inference, tmp_path, monkeypatch, gpu):
    monkeypatch.setattr("muselets.topics.lda.gpu.BLOCKS", 1)  # for speed
    interrupt(model(inference=inference, accelerator="gpu"), tmp_path / "fit.ckpt", 3)
    assert_resumes(model(inference=inference, accelerator="gpu"), tmp_path / "fit.ckpt", 3)


def test_a_killed_fit_resumes(tmp_path):
    script = """if True:
        import pickle, sys, time
        from muselets.training import monitor, trainer
        trainer.SECONDS_APART = trainer.TRAINING_PER_SAVE = 0
        def wait(number, _):
            if number == 4:
                print(flush=True)
                time.sleep(60)
        model, counts, path = pickle.load(sys.stdin.buffer)
        model.fit(counts, monitor=monitor.Monitor(on_round=wait, snapshot=path))"""
    path = tmp_path / "fit.ckpt"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as fit:
        pickle.dump((model(), planted()[0], path), fit.stdin)
        fit.stdin.close()
        fit.stdout.readline()
        fit.terminate()
    assert fit.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [path]
    assert_resumes(model(), path, 4)


def test_refuses_a_snapshot_of_another_fit(tmp_path):
    path, counts = tmp_path / "fit.ckpt", planted()[0]
    interrupt(model(), path, 2)
    saved = path.read_bytes()
    with pytest.raises(MuseletsError, match="with seed=0, not 1"):
        model(seed=1).fit(counts, monitor=Monitor(snapshot=path))
    with pytest.raises(MuseletsError, match="other pieces or words"):
        model().fit(counts * 2, monitor=Monitor(snapshot=path))
    assert path.read_bytes() == saved


@pytest.mark.parametrize("content", [b"", b"text", {"weights": 1}, {"format": FIT, "path": Path()}])
def test_refuses_other_files_and_pickled_objects(content, tmp_path):
    path = tmp_path / "fit.ckpt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(MuseletsError, match="not a snapshot"):
        model().fit(planted()[0], monitor=Monitor(snapshot=path))


def test_refuses_a_snapshot_with_overwritten_numbers(tmp_path):
    path = tmp_path / "fit.ckpt"
    interrupt(model(), path, 3)
    content, middle = bytearray(path.read_bytes()), path.stat().st_size // 2
    content[middle : middle + 64] = b"\xff" * 64
    path.write_bytes(content)
    assert torch.load(path, weights_only=True)["epoch"] == 1  # torch itself notices nothing
    with pytest.raises(MuseletsError, match="is damaged"):
        model().fit(planted()[0], monitor=Monitor(snapshot=path))


def test_refuses_a_snapshot_from_another_kind_of_device(tmp_path):
    path = tmp_path / "fit.ckpt"
    interrupt(model(inference="cvb0"), path, 3)
    saved = torch.load(path, weights_only=True)
    saved[FIT]["trainer.accelerator"] = "cuda"
    torch.save(saved, path)
    with pytest.raises(MuseletsError, match="accelerator=cuda, not cpu"):
        model(inference="cvb0").fit(planted()[0], monitor=Monitor(snapshot=path))


def test_a_full_disk_only_warns_and_leaves_the_last_snapshot_whole(tmp_path, monkeypatch):
    def write_a_little(self, content):
        self.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "fit.ckpt"
    interrupt(model(), path, 3)
    with monkeypatch.context() as patch, pytest.warns(match="fit.ckpt: No space left") as warned:
        patch.setattr(Path, "write_bytes", write_a_little)
        model().fit(planted()[0], monitor=Monitor(snapshot=path))
    assert (list(tmp_path.iterdir()), len(warned)) == ([path], 1)
    assert_resumes(model(), path, 3)
