"""The sweep file's JSON Schema, starter file and reference page, all made from settings.py."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from viac_ray.errors import UserError
from viac_ray.runs import SCOPES, RunSettings
from viac_ray.settings import ALGORITHMS, OPERATORS, Budget, Resources, SearchSettings, SweepSettings

SCHEMA_FILE = "viac-sweep.schema.json"
_STARTER = {
    "env": "[cartpole-swingup, walker-walk]",
    "algorithm": "td3",
    "operator": "expectile",
    "expectile": "[0.5, 0.75]",
    "seeds": "3",
    "steps": "100k",
}
_SECTIONS: dict[str, type[BaseModel]] = {"resources": Resources, "search": SearchSettings}
_ENDS = {"type": "array", "items": {"type": ["number", "string"]}, "minItems": 2, "maxItems": 2}
_RANGE = {
    "description": "A range for `search` to draw from.",
    "type": "object",
    "properties": {"uniform": _ENDS, "log_uniform": _ENDS},
    "additionalProperties": False,
    "minProperties": 1,
    "maxProperties": 1,
}


def json_schema() -> dict[str, Any]:
    axes = _properties(RunSettings)
    axes["operator"]["examples"] = list(OPERATORS)
    for model in OPERATORS.values():
        for name, single in _properties(model).items():
            if model.model_fields[name].annotation is float:
                line = {"from": single, "to": single, "over": _properties(Budget)["steps"]}
                schedule = {"type": "object", "properties": line, "required": list(line), "maxProperties": 3}
                single = single | {"anyOf": [*single["anyOf"], schedule]}
            axes[name] = single
    for name, single in axes.items():
        listed = {"type": "array", "items": single, "minItems": 1}
        forms = [single, listed, *[_RANGE] * _takes_numbers(single)]
        axes[name] = {"description": single["description"], "anyOf": forms}
    own_code = [
        {"properties": {part: {"pattern": ":", "contains": {"pattern": ":"}}}, "required": [part]}
        for part in ("operator", "algorithm")
    ]
    layer = axes | _properties(Budget)
    variants = {
        "description": "Settings laid over the rest, one mapping for each variant. Their union runs.",
        "type": "array",
        "items": {"type": "object", "properties": layer},
    }
    properties = layer | _properties(SweepSettings) | {"variants": variants}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A viac-ray sweep",
        "type": "object",
        "properties": properties,
        # A user's own operator or algorithm brings names of its own.
        "if": {"anyOf": own_code},
        "else": {"propertyNames": {"enum": list(properties)}},
        "$defs": RunSettings.model_json_schema()["$defs"] | SweepSettings.model_json_schema()["$defs"],
    }


def starter_file(schema_name: str) -> str:
    declared = {name: field for name, field, _ in _declarations()}
    lines = [
        f"# yaml-language-server: $schema={schema_name}",
        "# Any setting given as a list is an axis of the grid.",
    ]
    for name, value in _STARTER.items():
        lines += ["", f"# {declared.pop(name).description}", f"{name}: {value}"]
    lines += [
        "",
        "# Each variant is laid over the above, and their union runs.",
        "# variants: [{}, {operator: none}]",
    ]
    search = ", ".join(f"{name}: {_default(field)}" for name, field in SearchSettings.model_fields.items())
    lines += ["", f"# {declared['search'].description}", f"# search: {{{search}}}", "", "# resources:"]
    lines += [
        f"#   {name}: {_default(field)}  # {field.description}"
        for name, field in Resources.model_fields.items()
    ]
    lines += ["", "# The other settings, at TD3's defaults."]
    others = {name: field for name, field in declared.items() if name not in ("name", *_SECTIONS)}
    lines += [f"# {name}: {_default(field)}  # {field.description}" for name, field in others.items()]
    return "\n".join(lines) + "\n"


def reference_table() -> str:
    lines = ["| Setting | Default | Used by | Meaning |", "|---|---|---|---|"]
    inner = [
        (f"{section}.{name}", field, "the sweep")
        for section, model in _SECTIONS.items()
        for name, field in model.model_fields.items()
    ]
    for name, field, users in [*_declarations(), *inner]:
        others = "".join(f"; {k}: {v}" for k, v in SCOPES[name].defaults.items()) if name in SCOPES else ""
        if name != "resources":
            lines.append(f"| `{name}` | {_default(field)}{others} | {users} | {field.description} |")
    return "\n".join(lines) + "\n"


def _declarations() -> Iterator[tuple[str, FieldInfo, str]]:
    for name, field in RunSettings.model_fields.items():
        algorithms = SCOPES[name].algorithms
        yield name, field, "all" if algorithms == ALGORITHMS else ", ".join(algorithms)
    for model in dict.fromkeys(OPERATORS.values()):
        users = ", ".join(f"`{operator}`" for operator in OPERATORS if OPERATORS[operator] is model)
        yield from ((name, field, users) for name, field in model.model_fields.items())
    for whole, users in ((Budget, "the sweep, or a variant"), (SweepSettings, "the sweep")):
        yield from ((name, field, users) for name, field in whole.model_fields.items())


def _properties(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()["properties"]


def _takes_numbers(schema: dict[str, Any]) -> bool:
    return schema.get("type") in ("integer", "number") or any(map(_takes_numbers, schema.get("anyOf", [])))


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    return field.default if isinstance(field.default, str) else json.dumps(field.default)


def write_starter(file: Path) -> Path:
    """Writes the starter file, with the schema beside it, and returns its path."""
    file = file if file.suffix else file.with_name(f"{file.name or 'sweep'}.yaml")
    if file.exists():
        raise UserError(f"{file} exists already. Name another file: viac init my-sweep.yaml")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_name(SCHEMA_FILE).write_text(json.dumps(json_schema(), indent=1) + "\n")
        file.write_text(starter_file(f"./{SCHEMA_FILE}"))
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.") from None
    return file
