"""The cheapest way to make each of a tape's calls, with the result that torch gives, bit for bit.

Each large matrix product pushes torch's own code out of the CPU's cache, so on a small tensor nearly all of a
call's time goes into reaching the kernel. NumPy gets there soonest, and it agrees with torch wherever
IEEE 754 fixes the result.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor

from viac_ray.agents.torch_private import CONVERSION_KERNEL, OPTIMIZER_KERNELS, native_function, schema
from viac_ray.training.capture.guard import Function

aten = torch.ops.aten
NUMPY_ELEMENTS = 16_384  # Above this, torch's kernels are as fast or faster.
_NUMPY_TYPES = {torch.float32, torch.float64, torch.int64, torch.bool}
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "bitwise_and": np.bitwise_and,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_right_shift": np.right_shift,
}
# Besides the pointwise kernels, these have a function in `torch` that takes the same arguments.
_SAME_ARGUMENTS = {"bmm", "baddbmm", "sum", "amin", "cat", "index_select", *OPTIMIZER_KERNELS}
_CONSTANTS = {"new_zeros", "new_ones", "zeros_like", "full_like", "scalar_tensor"}


def bind(kernel: Any, args: tuple, kwargs: dict[str, Any], outputs: list[Tensor]) -> list[Function]:
    """The call as steps that are ready to run, with its results going to `outputs`."""
    name = kernel.overloadpacket.__name__.removesuffix("_")
    out = outputs[0] if outputs else args[0]
    if name in _CONSTANTS:
        return [_copy(out, kernel(*args, **kwargs))]
    if name in ("clone", CONVERSION_KERNEL, "copy"):
        return [_copy(out, args[0 if outputs else 1])]
    if kernel is aten.mean.dim and out.dtype == args[0].dtype == torch.float32:
        # Torch also takes a mean as a sum and then a division.
        count = args[0].numel() // out.numel()
        return bind(aten.sum.dim_IntList, args, {}, outputs) + bind(aten.div_.Tensor, (out, count), {}, [])
    ufunc, operands = (np.subtract, args[::-1]) if name == "rsub" else (UFUNCS.get(name), args)
    if ufunc and not kwargs and (call := _in_numpy(ufunc, operands, out)):
        return [call]
    return [_in_torch(kernel, args, kwargs, outputs)]


def _suits_numpy(*tensors: Tensor) -> bool:
    return all(each.numel() <= NUMPY_ELEMENTS and each.dtype in _NUMPY_TYPES for each in tensors)


def _copy(out: Tensor, source: Tensor) -> Function:
    if _suits_numpy(out, source) and out.dim() >= source.dim():
        return partial(np.copyto, out.numpy(), source.numpy(), "unsafe")
    return partial(out.copy_, source)


def _in_numpy(ufunc: np.ufunc, operands: tuple, out: Tensor) -> Function | None:
    """The call through NumPy, or None if NumPy would be no faster or compute in another type than torch."""
    if len(operands) != ufunc.nin:
        return None
    dtype = torch.result_type(operands[0], operands[-1])
    tensors = [each if isinstance(each, Tensor) else torch.tensor(each, dtype=dtype) for each in operands]
    if out.dtype not in (dtype, torch.bool) or not _suits_numpy(out, *tensors):
        return None
    # A lone number goes in as a scalar, since NumPy is slower when it has to broadcast.
    arrays = [(each.squeeze() if each.numel() == 1 else each).numpy() for each in tensors]
    if np.result_type(*arrays) != torch.empty(0, dtype=dtype).numpy().dtype:
        return None
    return partial(ufunc, *arrays, out.numpy())


def _in_torch(kernel: Any, args: tuple, kwargs: dict[str, Any], outputs: list[Tensor]) -> Function:
    if kernel in (aten.mul.Scalar, aten.div.Scalar):  # These have no overload that writes into a tensor.
        kernel = kernel.overloadpacket.Tensor
    if (
        len(args) > 1
        and isinstance(args[1], int | float)
        and str(schema(kernel).arguments[1].type) == "Tensor"
    ):
        # Making the number a tensor now saves torch from doing so at every call.
        args = (args[0], torch.tensor(args[1], dtype=torch.result_type(args[0], args[1])), *args[2:])
    if not outputs:
        return partial(_quicker_call(kernel) or kernel.op, *args, **kwargs)
    variant, names = _out_variant(kernel)
    # A loss grows its output to hold the unreduced terms, which scratch memory cannot do.
    reduces = any(each.name == "reduction" for each in schema(kernel).arguments)
    if len(names) == len(outputs) and not (reduces and outputs[0].dim() == 0):
        function = (names == ["out"] and _quicker_call(kernel)) or variant.op
        return partial(function, *args, **kwargs, **dict(zip(names, outputs, strict=True)))

    def run_and_copy() -> None:
        results = kernel.op(*args, **kwargs)
        tensors = [results] if isinstance(results, Tensor) else [each for each in results if each is not None]
        for output, result in zip(outputs, tensors, strict=True):
            output.copy_(result)

    return run_and_copy


def _quicker_call(kernel: Any) -> Any:
    """`torch.add` and the like, which are quicker to call than `torch.ops`, where they take its arguments."""
    name = kernel.overloadpacket.__name__
    plain = Tag.pointwise in kernel.tags or name in _SAME_ARGUMENTS
    writes_out = any(each.is_out for each in schema(kernel).arguments)
    return native_function(name) if plain and not writes_out else None


@cache
def _out_variant(kernel: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and their names, if torch has a native one."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in schema(overload).arguments if not each.is_out]

    for name in kernel.overloadpacket.overloads():
        variant = getattr(kernel.overloadpacket, name)
        names = [each.name for each in schema(variant).arguments if each.is_out]
        if names and inputs(variant) == inputs(kernel) and Tag.generated not in variant.tags:
            return variant, names
    return None, []
