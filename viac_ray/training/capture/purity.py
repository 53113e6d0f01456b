"""Whether a user's code may go on a tape, which skips that code from then on.

A few matching replays do not show it, as a counter in Python may change the result a million updates later.
But code that changes only tensors, takes no numbers out of them and has no other input runs the same kernels
at every call. One real call is watched for that. Whatever is in doubt runs eagerly, which costs only speed.
"""

import dis
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

_TRUSTED = {"torch", "viac_ray", "pydantic", "math", "typing", "abc"}
_PURE_BUILTINS = {abs, all, any, bool, dict, divmod, enumerate, float, int, isinstance, len, list, map, max}
_PURE_BUILTINS |= {min, object, pow, range, reversed, round, slice, sorted, sum, super, tuple, zip}
_CONSTANTS = (type(None), type(...), int, float, str, bytes, range, slice, torch.dtype, torch.device)
# These take a tensor's numbers, or bring in others, without running a kernel.
_UNSEEN = {"tolist", "numpy", "data_ptr", "storage", "untyped_storage", "load", "save", "from_file", "seed"}


class Witness:
    """Watches calls of an agent's methods, and all that they can reach.

    Attributes:
        doubt: Why a tape might give other numbers than the calls do, if it might.
        tensors: The tensors within their reach, by `id`.
    """

    def __init__(self, agent: nn.Module) -> None:
        self.doubt: str | None = None
        self.tensors: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._seen: dict[object, tuple[str, Callable[[], Mapping], Mapping]] = {}
        # Only the modules that the agent leads to are the user's. Torch also calls, and imports, others.
        self._modules: set[str] = set()
        self._inspect(self._visit, "the agent", agent)

    def watch(self, function: Callable[[], Any]) -> Any:
        """Makes one real call, and returns its result."""
        profiler = sys.getprofile()
        sys.setprofile(self._enter)
        try:
            return function()
        finally:
            sys.setprofile(profiler)
            self._inspect(self._compare)

    def _compare(self) -> None:
        """Doubts, if any attribute, global or entry has changed since it was first seen."""
        for name, read, before in self._seen.values():
            now = read()
            if now.keys() != before.keys() or any(now[key] is not before[key] for key in now):
                self._doubt(f"something in `{name}` changes")

    def _doubt(self, reason: str) -> None:
        self.doubt = self.doubt or reason

    def _enter(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_globals.get("__name__") in self._modules:
            self._inspect(self._read_code, frame)

    def _inspect(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.doubt:
                step(*arguments)
        except Exception as error:  # Looking at a user's object may run its code.
            self._doubt(f"inspecting it raised {type(error).__name__}")

    def _read_code(self, frame: FrameType) -> None:
        code = frame.f_code
        # A constructor may fill its own new object.
        making = code.co_varnames[:1] if code.co_name == "__init__" else ()
        instructions = list(dis.get_instructions(code))
        for index, each in enumerate(instructions):
            action, _, place = each.opname.partition("_")
            outlives = (
                place == "GLOBAL" or (place == "ATTR" and not making) or each.argval in code.co_freevars
            )
            if action in ("STORE", "DELETE") and outlives:
                self._doubt(f"{code.co_name}() assigns to `{each.argval}`")
            elif action == "IMPORT" or (place in ("ATTR", "METHOD") and each.argval in _UNSEEN):
                self._doubt(f"{code.co_name}() uses `{each.argval}`")
            elif action == "LOAD" and place == "GLOBAL":
                scope = frame.f_globals if each.argval in frame.f_globals else frame.f_builtins
                self._follow(scope, each.argval, instructions[index + 1 :])
        for name, value in frame.f_locals.items():  # These hold default arguments and closures.
            if name.isidentifier() and name not in making:
                self._visit(name, value)

    def _follow(self, scope: dict[str, Any], name: str, following: Sequence[dis.Instruction]) -> None:
        """Visits a global. Of an unknown module, that is the attribute which the next instruction takes."""
        value = scope.get(name)
        unknown = isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _TRUSTED
        if (
            unknown
            and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD")
            and following[0].argval in vars(value)
        ):
            self._follow(vars(value), following[0].argval, following[1:])
        else:
            self._hold((id(scope), name), name, lambda: {name: scope.get(name)})

    def _hold(self, key: object, name: str, read: Callable[[], Mapping]) -> None:
        """Notes what `read` gives, and visits it, the first time."""
        if key not in self._seen:
            self._seen[key] = name, read, (before := dict(read()))
            for inner, value in before.items():
                self._visit(inner if isinstance(inner, str) else name, value)

    def _visit(self, name: str, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Tensor):
            self.tensors[id(value)] = value
        elif isinstance(value, tuple | frozenset):
            for each in value:
                self._visit(name, each)
        elif isinstance(value, list | set | dict):
            self._hold(id(value), name, lambda: value if isinstance(value, dict) else dict(enumerate(value)))
        elif isinstance(value, MethodType):
            self._visit(name, (value.__func__, value.__self__))
        elif isinstance(value, partial):
            self._visit(name, (value.func, value.args, value.keywords))
        elif isinstance(value, staticmethod | classmethod | property):
            self._visit(name, value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, type | FunctionType) and _is_users(_home(value)):
            self._modules.add(_home(value))
            self._hold(id(value), name, partial(_own_attributes, value))
            self._visit(name, getattr(value, "__bases__", ()))
        elif isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            # A decorator such as `torch.no_grad()` may hide a function of the user's.
            self._visit(name, value.__dict__.get("__wrapped__") if isinstance(value, FunctionType) else None)
            raised = isinstance(value, type) and issubclass(value, BaseException)
            if not (_home(value).partition(".")[0] in _TRUSTED or value in _PURE_BUILTINS or raised):
                self._doubt(f"it uses `{name}`")
        elif isinstance(value, nn.Module | SimpleNamespace) or (
            _is_users(kind.__module__) and hasattr(value, "__dict__")
        ):
            self._hold(id(value), name, lambda: vars(value))
            self._visit(name, () if kind is SimpleNamespace else kind)
        elif not (isinstance(value, _CONSTANTS) or kind.__module__.startswith("viac_ray.")):
            self._doubt(f"`{name}` is a {kind.__name__}, which may change unseen")


def _home(value: Any) -> str:
    """The module of a function's code, which a decorator's `__module__` hides, or else that of the value."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__", "builtins")
    return value.__name__ if isinstance(value, ModuleType) else value.__module__ or "builtins"


def _is_users(module: str) -> bool:
    top = module.partition(".")[0]
    return top not in _TRUSTED and top not in sys.stdlib_module_names


def _own_attributes(owner: type | FunctionType) -> dict[str, Any]:
    """Those that Python, `abc` and pydantic add are left out."""
    return {
        name: value
        for name, value in vars(owner).items()
        if not name.startswith(("__", "_abc_"))
        or (isinstance(value, FunctionType) and _is_users(_home(value)))
    }
