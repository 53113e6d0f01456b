"""Refuses the parts of RLlib's interface that need env runners, connectors or episode objects."""

from abc import update_abstractmethods
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import getattr_static
from typing import Any, NoReturn, TypeVar

from ray.rllib.callbacks.callbacks import RLlibCallback

from viac_ray.errors import UserError

Class = TypeVar("Class", bound=type)
HOOKS = (
    "on_algorithm_init",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_checkpoint_loaded",
)


@dataclass(frozen=True)
class Refusal:
    """Stands in for an inherited method that cannot work here."""

    name: str
    instead: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"RLlib's `{self.name}` is not available in viac-ray. {self.instead}")


def refuses(names: str, instead: str) -> Callable[[Class], Class]:
    """A class decorator that replaces the named methods with refusals. `instead` tells users what to do."""

    def decorate(cls: Class) -> Class:
        for name in names.split():
            setattr(cls, name, Refusal(name, instead))
        update_abstractmethods(cls)
        return cls

    return decorate


def refuse_overrides(cls: type) -> None:
    """Raises if a subclass overrides a refused method, since nothing would call its version."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, Refusal) and getattr_static(cls, name) is not member:
                raise UserError(f"{cls.__name__}.{name} would never run. {member.instead}")


def refuse_unsupported_hooks(callbacks: Iterable[RLlibCallback]) -> None:
    """Raises if a callback has a hook that nothing would call."""
    for callback in callbacks:
        for hook in vars(RLlibCallback):
            overridden = getattr(type(callback), hook, None) is not getattr(RLlibCallback, hook)
            if hook.startswith("on_") and hook not in HOOKS and overridden:
                raise UserError(f"{type(callback).__name__}.{hook} would never run. Use {', '.join(HOOKS)}.")
