"""From YAML text or Python objects to plain values, within limits that no alias can get round."""

import datetime
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent, ScalarEvent
from ruamel.yaml.reader import ReaderError

from viac_ray.errors import UserError
from viac_ray.redact import without_secrets

MAX_VALUES = 200_000  # This counts values after aliases are expanded.
MAX_DEPTH = 16
_CHARACTERS_PER_VALUE = 16  # A long text counts as many values.

# YAML 1.2 reads each of these as text, though its writer probably meant something else.
_LOOKALIKES = {
    r"no|off|false": "`false`",
    r"yes|on|true": "`true`",
    r"none|nil|null": "`null`",
    r"[+-]?(inf|infinity|nan)|(np|numpy|math)\.(inf|nan|pi)": "a finite number in digits",
    r"[+-]?\.?\d[\d_.]*( ?[kmg%]|e[+-]?\d+|(,\d[\d.]*)+|( ?(\*\*?|[/^]) ?-?\d[\d.]*)+)": (
        "a number in plain digits, as 10000 or 0.5"
    ),
    r"\( ?[+-]?\.?\d.*": "a list in brackets, as [1, 2]",
}
_PROBLEMS = {
    "'\\t'": "indent with spaces, not tabs",
    # YAML's own words for these two would repeat the value, which may be a password.
    "undefined alias": "a value that starts with * must name an earlier anchor, or be in quotes",
    "constructor for the tag": "tags are not supported, so a value that starts with ! must be in quotes",
}


class _Unquoted(str):
    """Text that was written without quotes. `place` says where."""

    place: str


class _TooLarge(Exception):
    pass


class _CountingComposer(Composer):
    """Adds up what each alias stands for while it reads, so before anything is expanded."""

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.source, self._total = "", 0.0
        self._sizes: dict[int, float] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.parser.peek_event(), self._total
        node = super().compose_node(parent, index)
        if isinstance(event, AliasEvent):
            # A node has no size yet if the alias is inside it.
            self._total += self._sizes.get(id(node), math.inf)
        else:
            self._total += _size(node.value)
            self._sizes[id(node)] = self._total - before
        if self._total > MAX_VALUES:
            raise _TooLarge
        if isinstance(event, ScalarEvent) and event.style is None and event.tag is None:
            node.value = _Unquoted(node.value)
            node.value.place = _place(self.source, event.start_mark)
        return node


def parse(text: str | bytes, source: str) -> Any:
    """The YAML text's value, to be passed through `plain`. `source` names the text in messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth, yaml.Composer = MAX_DEPTH, _CountingComposer  # type: ignore[assignment]
    yaml.composer.source = source
    try:
        return yaml.load(text)
    except (_TooLarge, RecursionError):
        raise UserError(f"{source} expands to over {MAX_VALUES:,} values. Check its aliases.") from None
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1][:60]
        raise UserError(f"{_place(source, error.problem_mark)}: `{key}` is given twice. Keep one.") from None
    except ReaderError:
        raise UserError(f"{source} is not plain text in UTF-8. Save it again as UTF-8.") from None
    except MarkedYAMLError as error:
        problem = str(error.problem).splitlines()[0]
        problem = next((ours for theirs, ours in _PROBLEMS.items() if theirs in problem), problem)
        if "\xa0".encode() in (text if isinstance(text, bytes) else text.encode()):
            problem = "it has non-breaking spaces, as pasted text may; replace them with plain ones"
        raise UserError(f"{_place(source, error.problem_mark)} is not valid YAML: {problem}.") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        problem = str(error).partition("\n")[0][:200] or "a key is given twice"
        raise UserError(f"{source} is not valid YAML: {problem}.") from None


def plain(document: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy that is made of dicts, lists and Python's own scalars.

    Nothing declares the types in `env_config`, so a value there that YAML may have misread is refused.
    """
    room = MAX_VALUES

    def copy(value: Any, path: tuple[str, ...], depth: int) -> Any:
        nonlocal room
        room -= _size(value)
        if room < 0 or depth > MAX_DEPTH:
            raise UserError(
                f"`{path[0]}` takes the sweep past {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
                "Check its aliases and sizes."
            )
        if path[:1] == ("env_config",) or path[:2] == ("variants", "env_config"):
            _refuse_if_misread(value, ".".join(path))
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        if isinstance(value, Mapping):
            return {
                str.__str__(key) if isinstance(key, str) else key: copy(inner, (*path, str(key)), depth + 1)
                for key, inner in value.items()
            }
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, Sequence | np.ndarray) and not isinstance(value, bytes):
            return [copy(each, path, depth + 1) for each in value]
        if isinstance(value, np.generic):
            # A float32 0.1 means 0.1, and not 0.10000000149.
            return float(str(value)) if isinstance(value, np.floating) else value.item()
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return {str(key): copy(value, (str(key),), 1) for key, value in document.items()}


def _refuse_if_misread(value: object, name: str) -> None:
    if isinstance(value, datetime.date):
        raise UserError(f"`{name}` is a date, which `env_config` cannot hold. Put it in quotes.")
    if isinstance(value, dict):
        for key in (key for key, inner in value.items() if inner is None and isinstance(key, _Unquoted)):
            if glued := re.match(r"(\w+)[:=].", key):
                raise UserError(f"{key.place}: write `{glued[1]}: VALUE`, with a colon and then a space.")
    if isinstance(value, _Unquoted):
        for pattern, meant in _LOOKALIKES.items():
            if re.fullmatch(pattern, value, re.IGNORECASE):
                shown = without_secrets({"env_config": {name: value}})["env_config"][name][:40]
                raise UserError(
                    f"{value.place}: `{name}` is {shown}, which YAML reads as text. "
                    f'Write {meant}, or "{shown}" in quotes if you mean the text.'
                )


def _size(value: object) -> int:
    return 1 + (len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 0)


def _place(source: str, mark: Any) -> str:
    return f"{source}, line {mark.line + 1}" if mark else source
