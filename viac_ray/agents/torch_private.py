"""Every private interface of torch that viac-ray uses, so that a new torch has one module to check.

Torch may change these in any release, which is why pyproject.toml caps its version.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import FunctionSchema, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# These are the names of kernels, as a KernelWatcher sees them.
CONVERSION_KERNEL = "_to_copy"
OPTIMIZER_KERNELS = ("_fused_adam_", "_foreach_lerp_")


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    ages: list[Tensor],
    lr: float,
) -> None:
    """Updates the weights and both moments in place, in one kernel, with `torch.optim.Adam`'s defaults."""
    torch._fused_adam_(
        weights,
        gradients,
        means,
        squares,
        [],
        ages,
        lr=lr,
        beta1=0.9,
        beta2=0.999,
        weight_decay=0.0,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Does `target.copy_(source)` for each pair, in one kernel."""
    torch._foreach_copy_(targets, sources)


def lerp_each(targets: list[Tensor], sources: list[Tensor], share: float) -> None:
    """Does `target.lerp_(source, share)` for each pair, in one kernel."""
    torch._foreach_lerp_(targets, sources, share)


def clear_cublas_workspaces() -> None:
    """Frees the scratch memory that torch keeps for each stream's matrix products."""
    torch._C._cuda_clearCublasWorkspaces()


def schema(kernel: Any) -> FunctionSchema:
    """The signature of one overload in `torch.ops`."""
    return kernel._schema


def native_function(name: str) -> Callable[..., Any] | None:
    """The compiled function of that name, without any Python wrapper that `torch` puts around it."""
    return getattr(torch._C._VariableFunctions, name, None)


def running_gradient() -> str | None:
    """The name of the autograd node that is being computed, such as `MulBackward0`, if there is one."""
    node = torch._C._current_autograd_node()
    return None if node is None else node.name()


class KernelWatcher(TorchDispatchMode):
    """Inside its `with` block, every kernel that torch would run goes to `call` instead."""

    def call(self, kernel: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Runs the kernel, and returns its result."""
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # With the default, torch imports its compiler, which takes seconds.
