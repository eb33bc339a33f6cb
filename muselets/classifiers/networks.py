"""Many small networks with one hidden layer, trained as one tensor problem."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

_STEPS_PER_ROUND = 20
_FIRST_STEP = 0.2
_MAX_STEP = 1.0
_GAIN = 3  # starts the hidden units off the straight part of their curve


def forward(inputs: Tensor, first: Tensor, second: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return hidden units and logits, each networks x units x pieces: operations vectorise along the pieces.

    inputs: splits x columns x pieces, the last column all ones. first: splits x (grid * hidden) x columns.
    second: networks x classes x hidden. bias: networks x classes x 1. Networks are splits * grid.
    """
    hidden = torch.bmm(first, inputs).sigmoid_().view(len(second), second.shape[2], -1)
    return hidden, torch.baddbmm(bias, second, hidden)


class Networks(nn.Module):
    """A network for each split of the pieces and each (hidden units, decay) of a grid.

    Each minimises its summed cross-entropy + decay * |weights|^2 by Rprop, which moves every weight by the
    sign of its own gradient, so the networks share nothing. Gradients are written out: at this size,
    autograd's bookkeeping would be much of the cost.
    """

    inputs: Tensor
    targets: Tensor  # splits x 1 x classes x pieces; all 0 for padding
    is_piece: Tensor
    weights: Tensor  # all layers of all networks, flat; so are the next three
    decay: Tensor
    step_sizes: Tensor  # 0 where a smaller layer is padded to the largest
    last_signs: Tensor

    def __init__(
        self,
        inputs: np.ndarray,
        indicators: np.ndarray,
        splits: np.ndarray,
        grid: Sequence[tuple[int, float]],
        steps: int,
        seed: int,
    ) -> None:
        """`inputs` is pieces x columns, ending in ones; `splits` is true at each split's training pieces."""
        super().__init__()
        self.steps_left = steps
        rows = np.argsort(~splits, axis=1, kind="stable")[:, : splits.sum(axis=1).max()]
        is_piece = np.take_along_axis(splits, rows, axis=1)[:, None, None]
        sizes, decays = (np.tile(values, len(splits))[:, None, None] for values in zip(*grid, strict=True))
        networks, hidden, columns, classes = len(sizes), sizes.max(), inputs.shape[1], indicators.shape[1]
        self.shapes = (
            (len(splits), len(grid) * hidden, columns),
            (networks, classes, hidden),
            (networks, classes, 1),
        )

        def flat(
            first: np.ndarray | float, second: np.ndarray | float, bias: np.ndarray | float
        ) -> np.ndarray:
            shapes = (networks, hidden, columns), *self.shapes[1:]
            layers = zip((first, second, bias), shapes, strict=True)
            return np.concatenate([np.broadcast_to(values, shape).ravel() for values, shape in layers])

        is_unit = np.arange(hidden) < sizes
        is_used = flat(is_unit.mT, is_unit, 1.0)
        spread = flat(_GAIN * columns**-0.5, hidden**-0.5, 0.0)
        buffers = {
            "inputs": inputs[rows].mT,
            "targets": indicators[rows].mT[:, None] * is_piece,
            "is_piece": is_piece,
            "weights": np.random.default_rng(seed).uniform(-1, 1, len(spread)) * spread * is_used,
            "decay": flat(decays, decays, decays),
            "step_sizes": _FIRST_STEP * is_used,
            "last_signs": 0 * is_used,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(np.ascontiguousarray(values, np.float32)))

    def layers(self, flat: Tensor) -> list[Tensor]:
        """`first`, `second` and `bias` as views of a flat vector."""
        parts = flat.split([a * b * c for a, b, c in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def gradient(self, layers: list[Tensor]) -> Tensor:
        first, second, bias = layers
        hidden, logits = forward(self.inputs, first, second, bias)
        errors = logits.softmax(1)
        errors.view(len(first), -1, *logits.shape[1:]).mul_(self.is_piece).sub_(self.targets)
        at_hidden = torch.ops.aten.sigmoid_backward(torch.bmm(second.mT, errors), hidden)
        parts = (
            torch.bmm(at_hidden.view(*first.shape[:2], -1), self.inputs.mT),
            torch.bmm(errors, hidden.mT),
            errors.sum(2),
        )
        return torch.cat([part.view(-1) for part in parts]).addcmul_(self.decay, self.weights, value=2)

    @torch.inference_mode()
    def advance(self) -> bool:
        layers = self.layers(self.weights)
        for _ in range(min(_STEPS_PER_ROUND, self.steps_left)):
            signs = self.gradient(layers).sign_()
            agreement = signs * self.last_signs
            # A step grows while its sign holds. When the sign turns it halves, and the weight rests once.
            self.step_sizes.mul_(torch.where(agreement < 0, 0.5, 1 + 0.2 * agreement)).clamp_(max=_MAX_STEP)
            self.last_signs.copy_(signs.masked_fill_(agreement < 0, 0))
            self.weights.addcmul_(signs, self.step_sizes, value=-1)
        self.steps_left -= _STEPS_PER_ROUND
        return self.steps_left <= 0
