"""Where a fit runs: on the CPU or a GPU, and on which node."""

import os
from typing import TYPE_CHECKING

from muselets.checks import check_choice
from muselets.errors import MuseletsError

if TYPE_CHECKING:
    import torch

ACCELERATORS = ("auto", "cpu", "gpu", "cuda")

# Below this many multiply-adds a round takes a few cores about as long as a GPU needs to launch its kernels,
# and the whole fit less than CUDA needs to start.
_WORK_WORTH_A_GPU = 2e9


def wants_gpu(accelerator: str, work: float) -> bool:
    """Whether a job of `work` multiply-adds per round goes to a GPU. Imports torch only to look for one."""
    check_choice("accelerator", accelerator, ACCELERATORS)
    if accelerator == "cpu" or (accelerator == "auto" and work < _WORK_WORTH_A_GPU):
        return False
    import torch

    if accelerator != "auto" and not torch.cuda.is_available():
        raise MuseletsError(
            f"accelerator={accelerator} needs a CUDA GPU, and torch finds none: use auto or cpu"
        )
    return torch.cuda.is_available()


def choose_device(accelerator: str, work: float) -> "torch.device":
    """The device for a job of `work` multiply-adds per round. "auto" takes a GPU only where it gains."""
    import torch

    return torch.device("cuda" if wants_gpu(accelerator, work) else "cpu")


def node_rank() -> int:
    """Which node of a job with several this is. Node 0 writes the outputs."""
    return int(os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID", 0)))
