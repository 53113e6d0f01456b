"""The state that an environment offers to carry from one episode to the next, through two methods."""

import json
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from viac_ray.envs.wrapping import ActionRepeat, layers
from viac_ray.errors import UserError

METHODS = "get_carried_state and set_carried_state"


def offers_state(env: gym.Env) -> bool:
    return any(map(_offers, layers(env)))


def unaccounted_layers(env: gym.Env) -> Iterator[gym.Env]:
    """The layers that may carry state unseen. A wrapper that offers {} vouches for all that it wraps."""
    for layer in layers(env):
        if not _offers(layer):
            # These wrappers only count and time.
            if type(layer).__module__ not in ("gymnasium.wrappers.common", ActionRepeat.__module__):
                yield layer
        elif _is_empty(layer.get_carried_state()):  # type: ignore[attr-defined]
            return


def offered_state(env: gym.Env) -> str:
    """The state of each layer that offers one, as JSON. It is empty if all of those are {}."""
    states = [layer.get_carried_state() for layer in layers(env) if _offers(layer)]  # type: ignore[attr-defined]
    return "" if all(map(_is_empty, states)) else json.dumps(_encoded(states))


def give_state(env: gym.Env, text: str) -> None:
    if text:
        states = json.loads(text, object_hook=_decoded)
        for layer, state in zip(filter(_offers, layers(env)), states, strict=True):
            layer.set_carried_state(state)  # type: ignore[attr-defined]


def _offers(layer: gym.Env) -> bool:
    defined = [hasattr(type(layer), name) for name in METHODS.split(" and ")]
    if any(defined) and not all(defined):
        raise UserError(f"{type(layer).__name__} must define both {METHODS}")
    return all(defined)


def _is_empty(state: object) -> bool:
    return isinstance(state, dict) and not state


def _encoded(value: object) -> object:
    """JSON alone would turn tuples into lists, and every key into text."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": [value.tolist(), value.dtype.str, None if np.isscalar(value) else value.shape]}
    if isinstance(value, dict):
        return {"dict": [[_encoded(key), _encoded(each)] for key, each in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(_encoded, value))
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UserError(
        f"get_carried_state returned a {type(value).__name__}. "
        "Return a dict of numbers, text, NumPy arrays, and lists, tuples and dicts of those"
    )


def _decoded(tagged: dict[str, Any]) -> Any:
    [(kind, content)] = tagged.items()
    if kind != "array":
        return dict(content) if kind == "dict" else tuple(content)
    values, dtype, shape = content
    return np.array(values, dtype)[()] if shape is None else np.array(values, dtype).reshape(shape)
