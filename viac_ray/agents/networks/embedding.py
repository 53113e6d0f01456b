"""TD7's normalised embeddings."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from viac_ray.agents.networks.layers import Factors, Linear, tile_columns

_RANK_MULTIPLE = 8  # MKL takes twice as long over 31 columns as over 32.


def normalize(x: Tensor) -> Tensor:
    """TD7's AvgL1Norm, over the features of `[..., feature, batch]`."""
    return x * _inverse_norm(x)


def _inverse_norm(x: Tensor) -> Tensor:
    # This avoids mean(), whose backward pass would divide every feature.
    return (x.abs().sum(-2, keepdim=True) / x.shape[-2]).clamp(min=1e-8).reciprocal()


class Embedding(Linear):
    """`normalize(Linear(parts))`, as the last part of another layer's input.

    The norm is one number for each column, so the result is the weights times the scaled inputs. Where the
    inputs are few, the next layer does far less work on those two factors than on their product.
    """

    def given(self, first: Tensor) -> Callable[..., Tensor | Factors]:
        """The embedding as a function of the other parts, with the first part applied once."""
        begun = self.begin(first)

        def rest(*others: Tensor) -> Tensor | Factors:
            features = self.finish(begun, *others).unflatten(1, (-1, self.outputs))
            if not self._factors_save_work(features.shape[-1]):
                return normalize(features).flatten(1, 2)
            left, inputs = self._as_one_product(tile_columns(first, features.shape[-1]), *others)
            right = inputs[:, None] * _inverse_norm(features)
            return Factors(left.view(-1, self.outputs, self._rank), right.flatten(0, 1))

        return rest

    @property
    def _inputs(self) -> int:
        return sum(weight.shape[-1] for weight in self.weights)

    @property
    def _rank(self) -> int:
        return math.ceil((self._inputs + 1) / _RANK_MULTIPLE) * _RANK_MULTIPLE

    def _factors_save_work(self, columns: int) -> bool:
        return self._rank * (self.outputs + columns) < self.outputs * columns

    def _as_one_product(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and the inputs, extended so that the bias, and zeros up to the rank, meet ones."""
        (runs, rows, _), extra = self.bias.shape, self._rank - self._inputs
        zeros, ones = (
            self.bias.new_zeros(runs, rows, extra - 1),
            self.bias.new_ones(runs, extra, parts[0].shape[-1]),
        )
        return torch.cat([*self.weights, self.bias, zeros], dim=2), torch.cat([*parts, ones], dim=1)
