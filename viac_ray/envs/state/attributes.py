"""Looking through an environment's Python objects, for state that it holds and does not offer."""

import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from itertools import count, islice
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple
from zlib import crc32

import gymnasium as gym
import numpy as np

from viac_ray.envs.faults import is_library
from viac_ray.envs.state.carried import unaccounted_layers
from viac_ray.envs.wrapping import layers

# By its name, each attribute's value if that is a plain one, or else a list that holds its checksum.
Imprint = dict[str, Any]
Generator = np.random.Generator | np.random.RandomState | random.Random

_PLAIN = (bool, int, float, str, type(None))
_DEEPEST = 6
# An imprint must stay cheap beside a checkpoint, whatever the environment holds.
_MOST_VALUES, _MOST_ELEMENTS = 100_000, 1_000_000
# These libraries' objects hold no state of the task's, only locks, caches and descriptions.
_UNRELATED = ("gymnasium.spaces", "gymnasium.envs.registration", "logging", "typing", "threading")


_BASES = {each for base in (gym.Wrapper, gym.utils.EzPickle) for each in base.__mro__}


class _Leaf(NamedTuple):
    path: str
    value: Any
    alone: bool = False  # The items of a sequence are not, since they share one path.


class Attributes:
    """Those of an environment's layers and their classes, and the globals of the user's modules."""

    def __init__(self, env: gym.Env) -> None:
        self._layers = list(layers(env))
        unaccounted = list(unaccounted_layers(env))
        classes = {each for layer in unaccounted for each in type(layer).__mro__}
        homes = {each.__module__ for each in classes - _BASES}
        modules = [
            module
            for name, module in sorted(sys.modules.items())
            if unaccounted and (_is_users(module) or (name in homes and name != "__main__"))
        ]
        for module in modules:
            defined = [each for each in vars(module).values() if isinstance(each, type)]
            classes |= {each for each in defined if each.__module__ == module.__name__}
        named: list[tuple[str, Any]] = [(type(layer).__name__, layer) for layer in unaccounted]
        named += [(f"class {each.__name__}", each) for each in sorted(classes - _BASES, key=repr)]
        self._holders: dict[str, Any] = {}
        for name, holder in [*named, *((module.__name__, module) for module in modules)]:
            self._holders[f"{name} {len(self._holders)}" if name in self._holders else name] = holder
        self._as_built = self._values()
        # A generator that was made with the environment would go on from one episode into the next.
        self.generators: dict[str, list[Generator]] = defaultdict(list)
        for path, value, _ in self._leaves():
            if isinstance(value, Generator):
                self.generators[path].append(value)

    def imprint(self) -> Imprint:
        """Of each attribute that has changed since the environment was built."""
        now = self._values()
        return {name: now.get(name, []) for name in differences(now, self._as_built)}

    def aim_at(self, wanted: Imprint, reached: Imprint) -> None:
        """Sets plain values so that the replay which led to `reached` may lead to `wanted` instead.

        A count starts short of its goal by what the replay adds. The caller must check the result.
        """
        for path in differences(wanted, reached):
            with suppress(
                AttributeError, KeyError, TypeError, ValueError
            ):  # It may be frozen, or not there yet.
                root = max((name for name in self._holders if path.startswith(f"{name}.")), key=len)
                *owners, key = path.removeprefix(f"{root}.").split(".")
                holder = reduce(lambda each, name: _members(each)[name], owners, self._holders[root])
                value = holder.get(key, 0) if isinstance(holder, dict) else getattr(holder, key, 0)
                goal, got = wanted[path], reached.get(path, value)
                if type(goal) in _PLAIN:
                    start = value + goal - got if type(value) is type(goal) is type(got) is int else goal
                    (dict.__setitem__ if isinstance(holder, dict) else setattr)(holder, key, start)

    def _values(self) -> Imprint:
        found: Imprint = {}
        for path, value, alone in self._leaves():
            if alone and type(value) in _PLAIN and len(repr(value)) < 100:
                found[path] = value
            else:
                before = found[path][0] if isinstance(found.get(path), list) else 0
                found[path] = [crc32(_as_bytes(value), before)]
        return found

    def _leaves(self) -> Iterator[_Leaf]:
        seen = set(map(id, self._layers))
        for name, holder in self._holders.items():
            yield from islice(_inside(name, holder, seen, 0), _MOST_VALUES)


def differences(one: Imprint, other: Imprint) -> list[str]:
    """A value is compared as text, so that NaN equals itself and 1 differs from True."""
    return sorted(name for name in one | other if repr(one.get(name, ...)) != repr(other.get(name, ...)))


def _is_users(module: object) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return bool(file) and not is_library(str(file)) and vars(module)["__name__"] != "__main__"


def _inside(path: str, holder: Any, seen: set[int], depth: int) -> Iterator[_Leaf]:
    for key, value in list(_members(holder).items()):
        named = isinstance(key, str) and key.isidentifier()
        if not (named and key.startswith("__")):
            for leaf in _beneath(f"{path}.{key}" if named else path, value, seen, depth):
                yield leaf if named else leaf._replace(alone=False)


def _beneath(path: str, value: Any, seen: set[int], depth: int) -> Iterator[_Leaf]:
    kind, torch = type(value), sys.modules.get("torch")
    if issubclass(kind, (*_PLAIN, complex, bytes, np.generic, np.ndarray)) or kind is count:
        yield _Leaf(path, value, alone=True)
    elif issubclass(kind, Generator):
        yield from [] if issubclass(kind, random.SystemRandom) else [_Leaf(path, value)]
    elif torch and issubclass(kind, torch.Tensor):
        yield _Leaf(path, value.detach().cpu().float().numpy())
    elif depth >= _DEEPEST or id(value) in seen or issubclass(kind, type | ModuleType):
        return
    elif issubclass(kind, list | tuple | set | frozenset | deque):
        for item in list(value):
            yield from (_Leaf(path, each.value) for each in _beneath(path, item, seen, depth + 1))
    elif not str(kind.__module__).startswith(_UNRELATED):
        if not issubclass(kind, dict):
            seen.add(id(value))
        yield from _inside(path, value, seen, depth + 1)


def _members(holder: Any) -> Mapping[Any, Any]:
    """An object's own `__getattr__` is left alone, as it may do anything."""
    if isinstance(holder, dict):
        return holder
    if isinstance(holder, type | ModuleType):
        return vars(holder)
    with suppress(AttributeError, TypeError, ValueError):
        if isinstance(holder, GeneratorType):
            return {0: holder.gi_frame and holder.gi_frame.f_locals}
        if isinstance(holder, FunctionType):
            users = not is_library(holder.__code__.co_filename)
            return (
                {0: [cell.cell_contents for cell in holder.__closure__ or ()], **vars(holder)}
                if users
                else {}
            )
        slots = [name for each in type(holder).__mro__ for name in vars(each).get("__slots__", ())]
        found = {}
        for name in ("__dict__", *slots):
            with suppress(AttributeError):
                found[name] = object.__getattribute__(holder, name)
        return found.pop("__dict__", {}) | found
    return {}


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        if value.dtype == object or not value.flags.writeable:
            return b""
        return value.flat[:: value.size // _MOST_ELEMENTS + 1].tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state).encode()
    if isinstance(value, Generator):
        return repr(value.__reduce__()[-1]).encode()
    return repr(value).encode(errors="replace")
