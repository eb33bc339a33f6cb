import pytest
import torch

from muselets.cores import map_on_cores


def test_mixed_devices_are_refused(gpu):
    on_device = torch.ones(3, device="cuda")
    assert (on_device * torch.tensor(2.0)).is_cuda and not on_device.cpu().is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        on_device + torch.ones(3)
    with pytest.raises(RuntimeError, match="generator"):
        on_device.normal_(generator=torch.Generator())
    with pytest.raises(TypeError, match="numpy"):
        on_device.numpy()


def test_operations_and_transfers_are_counted_on_every_thread(gpu, monkeypatch):
    monkeypatch.setattr("muselets.cores.available_cores", lambda: 2)
    on_device = torch.arange(3.0).to("cuda")
    assert gpu.transfers.total() == 1
    gpu.clear()
    assert list(map_on_cores(lambda power: (on_device[1:] ** power).cpu().tolist(), [3, 4])) == [
        [1, 8],
        [1, 16],
    ]
    assert gpu.transfers.total() == 2 <= gpu.operations.total() <= 4
    gpu.clear()
    assert on_device[on_device > 0].sum().item() == 3
    assert gpu.transfers.total() == 2
