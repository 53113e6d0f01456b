"""Reading a sweep file and the overrides laid over it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from viac_ray.errors import UserError, nearest

PRESETS = Path(__file__).parents[2] / "presets"
MAX_BYTES = 256 * 1024
MAX_VALUES = 200_000  # After aliases are expanded.
MAX_DEPTH = 16


def find_file(name: str) -> Path:
    """A path, or else a shipped preset's name."""
    presets = {path.stem: path for path in PRESETS.glob("*.yaml")}
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    if name in presets:
        return presets[name]
    choices = [*presets, *map(str, path.parent.glob("*.y*ml"))]
    hint = nearest(name, choices, f"The presets are {', '.join(sorted(presets))}; `viac init` starts a file.")
    raise UserError(f"There is no sweep file or preset {name!r}. {hint}")


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 1024} KiB. Is it a sweep file?")
    document = _parse(data, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold `setting: value` lines, such as `env: walker-walk`.")
    return {"name": path.stem} | {str(key): value for key, value in document.items()}


def override(document: dict[str, Any], overrides: Sequence[str]) -> set[str]:
    """Applies `key=value` and `key.part=value`, also over variants. Returns the keys."""
    given: set[str] = set()
    for text in overrides:
        path, equals, value = text.partition("=")
        key, dot, part = path.strip().partition(".")
        if not equals or not key:
            raise UserError(
                f"The override {text!r} must be key=value, as in seeds=5 or 'expectile=[0.5, 0.75]'."
            )
        if path.strip() in given:
            raise UserError(f"`{path}` is given twice. For several values, write '{path}=[a, b]'.")
        given.add(path.strip())
        parsed = value if key == "name" else _parse(value, f"The override of `{path}`")
        variants = document.get("variants")
        layers = (
            [v for v in variants if isinstance(v, dict) and key in v] if isinstance(variants, list) else []
        )
        for layer in [document, *layers]:
            inner = layer.get(key) or {}
            if dot and not isinstance(inner, dict):
                raise UserError(f"`{path}` cannot be set, as `{key}` is not a mapping.")
            layer[key] = inner | {part: parsed} if dot else parsed
    return {path.partition(".")[0] for path in given}


def _parse(text: str | bytes, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        document = yaml.load(text)
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise UserError(
            f"{source}, line {error.problem_mark.line + 1}: `{key}` is given twice. Keep one."
        ) from None
    except ReaderError:
        raise UserError(f"{source} is not plain text in UTF-8. Save it again as UTF-8.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        if "\xa0".encode() in (text if isinstance(text, bytes) else text.encode()):
            problem = "it has non-breaking spaces, as pasted text may; replace them with plain ones"
        raise UserError(f"{source}{line} is not valid YAML: {str(problem).splitlines()[0]}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None
    level, count = [document], 0
    while level:  # Aliases can nest a few lines into billions of values, or into themselves.
        containers = [
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        ]
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            raise UserError(f"{source} expands to over {MAX_VALUES:,} values. Check its aliases.")
        level = [value for container in containers for value in container]
    return document
