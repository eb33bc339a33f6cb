import pytest
import torch

from muselets import MuseletsError
from muselets.training.devices import choose_device


@pytest.mark.parametrize(
    ("accelerator", "has_gpu", "work", "expected"),
    [
        ("auto", False, 1e12, "cpu"),
        ("auto", True, 1e6, "cpu"),
        ("auto", True, 1e12, "cuda"),
        ("cpu", True, 1e12, "cpu"),
        ("gpu", True, 1, "cuda"),
        ("cuda", True, 1, "cuda"),
    ],
)
def test_choice(accelerator, has_gpu, work, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert choose_device(accelerator, work) == torch.device(expected)


@pytest.mark.parametrize(("accelerator", "message"), [("gpu", "finds none"), ("tpu", "must be one of auto")])
def test_refuses_a_device_that_is_not_there(accelerator, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MuseletsError, match=message):
        choose_device(accelerator, 1)
