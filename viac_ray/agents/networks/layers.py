"""Layers with separate weights for each run.

Activations are `[run, feature, batch]`. With the batch last, twin critics share one matrix product on
their common input, and narrow output layers run several times faster.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from viac_ray.agents.noise import Noise

Activation = Callable[[Tensor], Tensor]


def elu(x: Tensor) -> Tensor:
    """ELU, which may overwrite `x`. Torch's own CPU kernel would take a tenth of TD7's time."""
    return _CpuElu.apply(x) if x.is_cpu else nn.functional.elu_(x)


class _CpuElu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        # exp(x) - 1 is never below x, and ELU is the middle one of those two and 0.
        result = x.new_zeros(()).clamp(x, x.mul(math.log2(math.e)).exp2_().sub_(1))
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)


class Factors(NamedTuple):
    """Each copy's features as `left @ right`, not multiplied out."""

    left: Tensor  # [run * copy, feature, rank]
    right: Tensor  # [run * copy, rank, batch]


def tile_columns(x: Tensor, columns: int) -> Tensor:
    """Repeats the batch of `[run, feature, batch]` until it has that many columns."""
    return x if x.shape[-1] == columns else x.repeat(1, 1, columns // x.shape[-1])


class Linear(nn.Module):
    """`copies` layers side by side, on an input that comes in parts of the given sizes.

    The first part can be applied once, with `begin`, and then serve many values of the others. The last
    may have each copy's own features in turn. The output is then left as `[run * copy, output, batch]`,
    since an in-place activation on a view of it would cost three copies in the backward pass.
    """

    def __init__(self, noise: Noise, name: str, sizes: Sequence[int], outputs: int, copies: int = 1) -> None:
        super().__init__()
        bound = sum(sizes) ** -0.5  # nn.Linear starts within the same bound.
        self.outputs = outputs
        self.bias = nn.Parameter(noise.uniform(f"{name}/bias", copies * outputs, 1) * bound)
        self.weights: list[Tensor] = [
            nn.Parameter(noise.uniform(f"{name}/weight{part}", copies * outputs, size) * bound)
            for part, size in enumerate(sizes)
        ]
        for part, weight in enumerate(self.weights):
            setattr(self, f"weight{part}", weight)

    def begin(self, first: Tensor, copies: int | None = None) -> Tensor:
        """The bias plus the first part's share, for the first `copies` copies."""
        bias = self.bias if copies is None else self.bias[:, : copies * self.outputs]
        return self._add_product(bias, self.weights[0], first)

    def finish(self, begun: Tensor, *others: Tensor | Factors) -> Tensor:
        """Adds the other parts. They may hold several batches end to end, which all share `begun`."""
        for weight, part in zip(self.weights[1:], others, strict=True):
            if isinstance(part, Factors):
                per_copy = weight.view(len(part.left), self.outputs, -1) @ part.left
                weight, part = per_copy.view(*weight.shape[:2], -1), part.right
            begun = self._add_product(tile_columns(begun, part.shape[-1]), weight, part)
        return begun

    def _add_product(self, total: Tensor, weight: Tensor, part: Tensor) -> Tensor:
        (runs, all_rows, size), rows = weight.shape, total.shape[1]
        if rows < all_rows:
            weight = weight[:, :rows]
        if part.shape[:2] != (runs, size):
            stacked = runs * rows // self.outputs
            total, weight = total.view(stacked, self.outputs, -1), weight.view(stacked, self.outputs, size)
            part = part.view(stacked, size, -1)
        return torch.baddbmm(total, weight, part)


class LayerNorm(nn.Module):
    """`nn.LayerNorm` over each of `copies` layers' features. It returns `[run * copy, feature, batch]`."""

    def __init__(self, layer: Linear) -> None:
        super().__init__()
        self._features = layer.outputs
        self.weight = nn.Parameter(torch.ones_like(layer.bias))
        self.bias = nn.Parameter(torch.zeros_like(layer.bias))

    def forward(self, x: Tensor) -> Tensor:
        """`x` may hold only the first few copies."""
        x = x.view(-1, self._features, x.shape[-1])
        rows = len(x) // len(self.weight) * self._features
        weight, bias = (each[:, :rows].reshape(len(x), -1, 1) for each in (self.weight, self.bias))
        return _LayerNorm.apply(x, weight, bias)


class _LayerNorm(torch.autograd.Function):
    """Torch's kernel needs the features last, and autograd would make twice as many passes over them."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        inverse = (centred * centred).mean(1, keepdim=True).add_(1e-5).rsqrt_()
        unit = centred.mul_(inverse)
        context.save_for_backward(unit, inverse, weight)
        return (unit * weight).add_(bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        unit, inverse, weight = context.saved_tensors
        along, share = gradient * unit, weight.mT / -unit.shape[1]
        # The result keeps its mean and its length, so the gradient loses its parts in those two directions.
        to_x = (gradient * weight).add_(share @ gradient).addcmul_(unit, share @ along).mul_(inverse)
        return to_x, along.sum(2, keepdim=True), gradient.sum(2, keepdim=True)


class MLP(nn.Module):
    """`copies` networks side by side, from `[run, input, batch]` to `[run, copy * output, batch]`."""

    def __init__(
        self,
        noise: Noise,
        name: str,
        sizes: Sequence[int],
        hidden: Sequence[int],
        outputs: int,
        copies: int = 1,
        activation: Activation = torch.relu_,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = [*hidden, outputs]
        shapes = [(sizes, widths[0]), *(((before,), after) for before, after in pairwise(widths))]
        self.layers = [Linear(noise, f"{name}/{i}", *shape, copies) for i, shape in enumerate(shapes)]
        for i, layer in enumerate(self.layers):
            self.add_module(str(i), layer)
        self.norms = nn.ModuleList(
            LayerNorm(each) if layer_norm else nn.Identity() for each in self.layers[:-1]
        )
        self._activation = activation

    def forward(self, first: Tensor, *others: Tensor | Factors) -> Tensor:
        return self.given(first)(*others)

    def given(self, first: Tensor, copies: int | None = None) -> Callable[..., Tensor]:
        """The network as a function of the other parts of its input, with the first part applied once."""
        runs, _, inputs = self.layers[0].weights[0].shape
        if first.dim() != 3 or first.shape[:2] != (runs, inputs):  # A view would scramble it silently.
            raise ValueError(
                f"the network takes [run, {inputs}, batch], not {list(first.shape)}. Is .mT missing?"
            )
        begun = self.layers[0].begin(first, copies)

        def rest(*others: Tensor | Factors) -> Tensor:
            x = self.layers[0].finish(begun, *others)
            for norm, layer in zip(self.norms, self.layers[1:], strict=True):
                x = layer.begin(self._activation(norm(x)), copies)
            return x.view(len(begun), -1, x.shape[-1])

        return rest
