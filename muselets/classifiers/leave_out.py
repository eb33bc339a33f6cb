"""What ridge regression would predict for each group if it were left out, without fitting again."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def left_out_outputs(
    gram: Tensor, weights: Tensor, targets: Tensor, groups: np.ndarray, penalties: Sequence[float]
) -> Tensor:
    """Penalties x pieces x targets, for the problem of `least_squares` with one column of positive weights.

    With G the matrix that takes the targets to the coefficients a, a group's residuals are inv(G_gg) a_g.
    """
    order = np.argsort(groups, kind="stable")
    size_of = np.bincount(groups)[groups[order]]
    blocks = [  # all the groups of one size are solved at once
        torch.as_tensor(order[size_of == size].reshape(-1, size), device=gram.device)
        for size in np.unique(size_of)
    ]
    outputs = targets.repeat(len(penalties), 1, 1)
    for penalty, output in zip(penalties, outputs, strict=True):
        system = gram + torch.diag(penalty / weights[:, 0])
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        sums = inverse.sum(0)
        inverse.addr_(sums, sums / sums.sum(), alpha=-1)  # frees the intercept
        coefficients = inverse @ targets
        for rows in blocks:
            output[rows] -= torch.linalg.solve(inverse[rows[:, :, None], rows[:, None]], coefficients[rows])
    return outputs
