"""Reading a sweep's document, from a file or a mapping, and the overrides laid over it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from viac_ray.errors import UserError, nearest
from viac_ray.redact import remember_secrets_of
from viac_ray.sweep.spec.parsing import parse, plain

PRESETS = Path(__file__).parents[2] / "presets"
MAX_BYTES = 256 * 1024
Overrides = Sequence[str] | Mapping[str, Any]

# These parts of the paper have no preset of their own.
_MADE_ELSEWHERE = {
    "figure4": "The paper's Figure 4 comes from the runs of `figure2`.",
    "table1": "The paper's Table 1 comes from the runs of `figure2`.",
    "figure8": "The paper's Figure 8 is tabular and needs no sweep: run `viac gpi`.",
}


def read_document(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = ()
) -> tuple[dict[str, Any], set[str], Path | None]:
    """A sweep's settings with the overrides applied, the overridden top-level keys, and the file if any.

    `source` is a path, a preset's name, or a mapping that holds what a file would. `overrides` are
    `key=value` texts or a mapping, and a dotted key reaches inside a setting. Neither is changed.
    """
    if isinstance(source, Mapping):
        path, document = None, plain(source)
    else:
        path = find_file(os.fspath(source))
        document = _load(path)
    overridden = override(document, overrides)
    return document, overridden, path


def find_file(name: str) -> Path:
    """A path, or else a shipped preset's name."""
    presets = {path.stem: path for path in PRESETS.glob("*.yaml")}
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if name in presets:
        return presets[name]
    files = [str(each) for each in path.parent.glob("*.y*ml")]
    hint = (
        nearest(name, files)
        or nearest(f"{name}.yaml", files)
        or _MADE_ELSEWHERE.get(re.sub(r"[\W_]", "", path.stem.lower()))
        or nearest(path.stem, presets)
        or f"The presets are {', '.join(sorted(presets))}; `viac init` starts a file."
    )
    raise UserError(f"There is no sweep file or preset {name!r}. {hint}")


def override(document: dict[str, Any], overrides: Overrides) -> set[str]:
    """Lays the overrides over the document and its variants, in place. Returns their top-level keys."""
    given: dict[str, Any] = {}
    for name, value in overrides.items() if isinstance(overrides, Mapping) else _split(overrides):
        if name in given:
            raise UserError(f"`{name}` is given twice. For several values, write '{name}=[a, b]'.")
        given[str(name)] = value
    # A whole setting goes first, so that it cannot erase an override of one of its parts.
    for name in sorted(given, key=lambda name: name.count(".")):
        key, *parts = name.split(".")
        if not all([key, *parts]) or (parts and key == "variants"):
            raise UserError(f"`{name}` cannot be set. Name a setting or a part, as env_config.physics.gain.")
        value = plain({key: given[name]})[key] if isinstance(overrides, Mapping) else given[name]
        if isinstance(variants := document.get("variants"), list):
            document["variants"] = [
                each | {key: _set_on_axis(each[key], parts, value, name)}
                if isinstance(each, dict) and key in each
                else each
                for each in variants
            ]
        document[key] = _set_on_axis(document.get(key), parts, value, name)
    document |= plain(document)
    remember_secrets_of(document)
    return {name.partition(".")[0] for name in given}


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 1024} KiB. Is it a sweep file?")
    document = parse(data, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold `setting: value` lines, such as `env: walker-walk`.")
    return {"name": path.stem} | {str(key): value for key, value in document.items()}


def _split(overrides: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for text in [overrides] if isinstance(overrides, str) else overrides:
        name, equals, value = text.partition("=")
        if not equals or not (name := name.strip()):
            start = re.split(r"[:\s]", text)[0]  # What follows may be a password.
            raise UserError(
                f"The override {start!r} must be key=value, as in seeds=5 or 'expectile=[0.5, 0.75]'."
            )
        yield name, value if name == "name" else parse(value, f"The override of `{name}`")


def _set_on_axis(current: Any, parts: list[str], value: Any, name: str) -> Any:
    """A setting's new value. If the setting is an axis, the part is set in each of its mappings."""
    if parts and isinstance(current, list):
        return [_set(each, parts, value, name) for each in current]
    return _set(current, parts, value, name)


def _set(current: Any, parts: list[str], value: Any, name: str) -> Any:
    """A copy of `current` with `value` at `parts`. Aliases may share the original with other settings."""
    if not parts:
        return value
    if not isinstance(current := {} if current is None else current, dict):
        parent = name.rsplit(".", len(parts))[0]
        raise UserError(f"`{name}` cannot be set, as `{parent}` is not a mapping. Set `{parent}` whole.")
    if (dotted := ".".join(parts)) in current:  # The mapping's own key may hold dots.
        return current | {dotted: value}
    return current | {parts[0]: _set(current.get(parts[0]), parts[1:], value, name)}
