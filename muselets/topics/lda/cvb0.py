"""Plain CVB0 over all pieces, until the shares stop moving."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from muselets.errors import MuseletsError
from muselets.training.batches import Pieces

from .cvb0_sweep import Move
from .estimate import Estimate
from .inference import Inference
from .lanes import padded
from .priors import fixed_point_step
from .start import start

MOST_BYTES = 2**32  # of shares
_SWEEPS_PER_ROUND = 5


class Cvb0(Inference):
    figure = "moved"  # the share of tokens that a sweep moves between the topics of a piece
    default_rounds = 100

    def __init__(
        self, counts: sparse.csr_array, estimate: Estimate, settings: dict[str, Any], device: torch.device
    ) -> None:
        super().__init__(estimate, settings)
        if (size := 4 * counts.nnz * padded(estimate.k)) > MOST_BYTES:
            raise MuseletsError(
                f"inference=cvb0 would need {size / 2**30:.1f} GB here, and its limit is {MOST_BYTES >> 30}: "
                "use vem or online"
            )
        self.sweeps = start(counts, estimate, self.random(), device)

    def round(self, pieces: Pieces) -> float:
        estimate, piece_topics = self.estimate, self.sweeps.piece_topics
        for _ in range(_SWEEPS_PER_ROUND):
            before = piece_topics.copy()
            self.sweeps.sweep(estimate.alpha, estimate.eta, Move())
        fixed_point_step(estimate, piece_topics, are_expected=True)
        return (
            np.abs(piece_topics - before).sum(dtype=np.float64) / 2 / pieces.counts.data.sum(dtype=np.float64)
        )

    def has_converged(self) -> bool:
        return self.trace[-1] < self.hparams["tolerance"]

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"piece_topics": self.sweeps.piece_topics, "shares": self.sweeps.shares}
