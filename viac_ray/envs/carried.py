"""State that an environment carries from one episode to the next: what it offers, and what it only holds."""

import json
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import ModuleType
from typing import Any
from zlib import crc32

import gymnasium as gym
import numpy as np

from viac_ray.envs.recipe import layers
from viac_ray.errors import UserError

METHODS = "get_carried_state and set_carried_state"
Imprint = dict[str, int]  # A checksum of each attribute, by its name.

_ARRAY = "__array__"
_DEEPEST = 6
_MOST_VALUES = 100_000  # An imprint must stay cheap beside a checkpoint, whatever the environment holds.
# These libraries' objects hold no state of the task's, only clocks, locks, caches and counts for logs.
_UNRELATED = ("gymnasium.wrappers.common", "gymnasium.spaces", "gymnasium.envs.registration", "logging")
_NOT_THE_USERS = ("gymnasium.", "builtins", "typing", "abc")


def offers_state(env: gym.Env) -> bool:
    return bool(_offering(env))


def offered_state(env: gym.Env) -> str:
    """The state of each layer that offers one, as JSON. It is empty if all of those are {}."""
    states = [layer.get_carried_state() for layer in _offering(env)]
    empty = all(isinstance(state, dict) and not state for state in states)
    return "" if empty else json.dumps(states, default=_encode)


def give_state(env: gym.Env, text: str) -> None:
    if text:
        for layer, state in zip(_offering(env), json.loads(text, object_hook=_decode), strict=True):
            layer.set_carried_state(state)


def _offering(env: gym.Env) -> list[Any]:
    found = []
    for layer in layers(env):
        defined = [hasattr(type(layer), name) for name in METHODS.split(" and ")]
        if any(defined) and not all(defined):
            raise UserError(f"{type(layer).__name__} must define both {METHODS}")
        found += [layer] * all(defined)
    return found


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        scalar = isinstance(value, np.generic)
        return {_ARRAY: [value.tolist(), value.dtype.str, None if scalar else value.shape]}
    raise UserError(
        f"get_carried_state returned a {type(value).__name__}. "
        "Return a dict of numbers, text, NumPy arrays, and lists and dicts of those"
    )


def _decode(mapping: dict[str, Any]) -> Any:
    if _ARRAY not in mapping:
        return mapping
    values, dtype, shape = mapping[_ARRAY]
    array = np.array(values, dtype)
    return array[()] if shape is None else array.reshape(shape)


def imprint(env: gym.Env) -> Imprint:
    """Covers the attributes of each layer and of its classes, and the globals of their modules."""
    seen = {id(layer) for layer in layers(env)}
    found: Imprint = {}
    for layer in layers(env):
        if type(layer).__module__.startswith(_UNRELATED):
            continue
        own = [each for each in type(layer).__mro__ if not each.__module__.startswith(_NOT_THE_USERS)]
        holders = [(type(layer).__name__, layer), *((each.__name__, each) for each in own)]
        holders += [(each.__module__, sys.modules.get(each.__module__, each)) for each in own]
        for name, holder in holders:
            for path, data in islice(_leaves(name, dict(vars(holder)), seen, 0), _MOST_VALUES):
                found[path] = crc32(data, found.get(path, 0))
    return found


def _leaves(path: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, bytes]]:
    """The plain values beneath `value`. Those in one container share the path of its attribute."""
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        yield path, repr(value).encode()
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield path, value.tobytes()
    elif type(value).__module__ == "torch" and hasattr(value, "detach"):
        yield path, value.detach().cpu().float().numpy().tobytes()
    elif isinstance(value, np.random.Generator):
        yield path, repr(value.bit_generator.state).encode()
    elif isinstance(value, np.random.RandomState | random.Random):
        yield path, repr(value.__reduce__()[-1]).encode()
    elif depth < _DEEPEST and id(value) not in seen and _may_hold_state(value):
        if isinstance(value, list | tuple | set | frozenset | deque):
            for item in value:
                yield from ((path, data) for _, data in _leaves(path, item, seen, depth + 1))
            return
        if not isinstance(value, dict):
            seen.add(id(value))
        for key, item in list((value if isinstance(value, dict) else _attributes(value)).items()):
            named = isinstance(key, str) and key.isidentifier()
            if not (named and key.startswith("__")):
                yield from _leaves(f"{path}.{key}" if named else path, item, seen, depth + 1)


def _may_hold_state(value: object) -> bool:
    if isinstance(value, type | ModuleType) or type(value).__module__.startswith(_UNRELATED):
        return False
    return isinstance(value, dict | list | tuple | set | frozenset | deque) or bool(_attributes(value))


def _attributes(value: object) -> dict[str, Any]:
    """An object's own `__getattr__` is left alone, as it may do anything."""
    with suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")
    return {}


def differences(one: Imprint, other: Imprint) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))
