"""A tape may reach a kernel by any way, but must give torch's bits."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from viac_ray.training.capture.kernels import NUMPY_ELEMENTS, UFUNCS
from viac_ray.training.capture.tape import TapeRecorder

TYPES = [torch.float32, torch.float64, torch.int64, torch.bool]
SPECIAL = [0.0, -0.0, 1.0, 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan]


def sample(random, dtype, shape):
    if not dtype.is_floating_point:
        wide = random.integers(-(2**63), 2**63 - 1, shape) >> random.integers(0, 64, shape)
        return torch.tensor(wide % 2 if dtype == torch.bool else wide).to(dtype)
    values = np.where(random.random(shape) < 0.2, random.choice(SPECIAL, shape), random.normal(size=shape))
    return torch.tensor(values).to(dtype)


def assert_replay_equals_eager(function, inputs, refill):
    """Records on the inputs as they are, and compares after `refill` has changed them."""
    result = function(*inputs).clone()
    replay = TapeRecorder()(lambda: result.copy_(function(*inputs)))
    refill()
    replay()
    torch.testing.assert_close(result, function(*inputs), rtol=0, atol=0, equal_nan=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*UFUNCS, "rsub"])
@given(
    seed=st.integers(0, 999),
    types=st.tuples(st.sampled_from(TYPES), st.sampled_from(TYPES)),
    other=st.sampled_from([(3, 40), (3, 1), (1, 1), (), 0.1, 7, -(2**62)]),
    transposed=st.booleans(),
)
def test_arithmetic_keeps_torchs_types_and_rounding(name, seed, types, other, transposed):
    random, function = np.random.default_rng(seed), getattr(torch, name)
    inputs = [sample(random, types[0], (40, 3)).T if transposed else sample(random, types[0], (3, 40))]
    if name not in ("neg", "reciprocal"):
        inputs.append(sample(random, types[1], other) if isinstance(other, tuple) else other)

    def refill():
        for each in filter(torch.is_tensor, inputs):
            each.copy_(sample(random, each.dtype, each.shape))

    try:
        function(*inputs)
    except (RuntimeError, NotImplementedError):
        return  # Torch does not define it for these types.
    assert_replay_equals_eager(function, inputs, refill)


@pytest.mark.parametrize("size", [6, int(NUMPY_ELEMENTS**0.5) + 1])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean(-1),
        lambda x: x.mean((1, 2), keepdim=True),
        lambda x: x.mean(1, dtype=torch.float64),
        lambda x: x.mT.contiguous().mul(100).long().float(),
        lambda x: x.add(x, alpha=0.3).div(0.7, rounding_mode="floor"),
        lambda x: x.new_zeros(x.shape).add_(x) + torch.full_like(x, 0.1).mul_(x),
        lambda x: torch.ops.aten.index_put_(x.exp(), [None, x[0, 0, :1].gt(0).long()], x[0, 0, 0]),
        lambda x: torch.max(x, 1, out=(x[:, 0].clone(), x[:, 0].long()))[0],
        lambda x: x[0, 0, 0].neg().neg() + torch.nn.functional.huber_loss(x, x.exp()).neg(),
        # A spent input may take the result, unless the call also reads it in another order.
        lambda x: (y := x.exp()) * y.mT,
        lambda x: (y := x.exp()) - y[:, :1],
        lambda x: (y := x.exp()).sin() * y,
        lambda x: torch.baddbmm(y := x.exp(), y, x),
        lambda x: torch.baddbmm(x.exp(), x.sin(), x),
    ],
)
def test_shortcuts_and_reused_memory_change_no_result(function, size):
    torch.manual_seed(0)
    x = torch.randn(2, size, size)
    assert_replay_equals_eager(function, [x], x.normal_)
