import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from muselets import LDA
from muselets.training.monitor import Monitor
from tests.topics.test_lda import planted

STATE = """
import json, logging, os, random, signal, sys, warnings

def library_free_state():
    loggers = [each for each in logging.root.manager.loggerDict.values() if isinstance(each, logging.Logger)]
    return {
        "warnings": set(map(repr, warnings.filters)),
        "log filters": {each.name for each in loggers if each.filters},
        "signals": {repr((n, signal.getsignal(n))) for n in signal.valid_signals()},
        "environment": set(map(repr, os.environ.items())),
        "random": {hash(random.getstate()[1])},
        "hooks": {id(sys.excepthook)},
    }

def changes(before):
    return {name: sorted(map(str, values ^ before[name])) for name, values in library_free_state().items()}

random.seed(0)
baseline = library_free_state()
"""
FITS = """
import numpy as np, torch

def torch_state():
    flags = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark, torch.get_num_threads()
    return flags, torch.get_default_dtype(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

before = torch_state()
from concurrent.futures import ThreadPoolExecutor
from muselets import LDA, KeyLDA, ProdLDA
from muselets.topics.key_lda import BarCounts
from muselets.training.devices import torch_csr
from muselets.training.monitor import Monitor

counts = BarCounts(np.random.default_rng(0).poisson(1, (40, 24)))
models = [LDA(2), KeyLDA(), LDA(3), ProdLDA(2, max_rounds=1, trainer={"deterministic": True})]
for model in models:
    model.fit(counts, monitor=Monitor())
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda model: model.fit(counts, monitor=Monitor()), models))
torch_csr(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), 1)
assert torch_state() == before

for name, module in list(sys.modules.items()):
    if name.startswith(("pytorch_lightning", "lightning_fabric", "pyro", "numba.core")):
        owners = [module, *(each for each in vars(module).values() if isinstance(each, type))]
        functions = [each for owner in owners for each in vars(owner).values() if type(each) is type(changes)]
        assert not [each for each in functions if (each.__module__ or "").startswith("muselets")], name
"""


def test_fits_change_no_more_in_a_fresh_process_than_importing_the_libraries_does(tmp_path):
    def changes(script):
        command = [sys.executable, "-c", f"{STATE}{script}\nprint(json.dumps(changes(baseline)))"]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.stderr == ""
        return json.loads(done.stdout)

    imports = "import numba.np.arraymath, pyro, pytorch_lightning, sklearn.base, torch._dynamo"
    assert changes(FITS) == changes(imports)
    assert not list(tmp_path.iterdir())


def test_fits_in_threads_equal_fits_in_turn():
    def fit(seed):
        return LDA(4, seed=seed).fit(planted()[0], monitor=Monitor()).components_

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(fit, range(4))), list(map(fit, range(4))))


def test_monitor_gets_rounds_and_tensorboard_events_whatever_slurm_says(tmp_path, monkeypatch):
    for name, value in {
        "NTASKS": "4",
        "PROCID": "3",
        "LOCALID": "1",
        "NODEID": "1",
        "JOB_NAME": "job",
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (counts, heldout, _), rounds = planted(), {}
    model = LDA(5, tolerance=1e-6).fit(counts, monitor=Monitor(tmp_path, heldout, rounds.__setitem__))
    assert np.array_equal(model.components_, LDA(5, tolerance=1e-6).fit(counts).components_)
    assert {number: figures["bound"] for number, figures in rounds.items()} == pytest.approx(
        dict(enumerate(model.trace_, 1))
    )
    assert rounds[model.n_rounds_]["perplexity"] == pytest.approx(model.perplexity(heldout))

    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("bound")] == pytest.approx(model.trace_)
    assert events.Scalars("final/perplexity")[-1].value == pytest.approx(model.perplexity(heldout))
    start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(start).hparams["k"].number_value == 5


def test_ctrl_c_is_a_keyboard_interrupt_every_time():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                LDA(2).fit(
                    planted()[0], monitor=Monitor(on_round=lambda *_: signal.raise_signal(signal.SIGINT))
                )
    finally:
        signal.signal(signal.SIGINT, handler)
