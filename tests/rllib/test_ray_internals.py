"""Only viac_ray/ray_internals.py touches Ray's private interfaces."""

import ast
import re
from pathlib import Path

import viac_ray

SOURCE = Path(viac_ray.__file__).parent
PRIVATE_PATH = re.compile(r"ray(\.\w+)*\.(_[a-z]|core\.generated)", re.IGNORECASE)


def private_uses(text):
    """Names from Ray with a private part, and private attributes that the file does not define."""
    nodes = list(ast.walk(ast.parse(text)))
    names = [f"{n.module}.{each.name}" for n in nodes if isinstance(n, ast.ImportFrom) for each in n.names]
    names += [each.name for n in nodes if isinstance(n, ast.Import) for each in n.names]
    attributes = [n for n in nodes if isinstance(n, ast.Attribute)]
    found = {name for name in [*names, *map(ast.unparse, attributes)] if PRIVATE_PATH.match(name)}
    if any(name.startswith(("ray.rllib", "ray.tune")) for name in names):
        own = {n.name for n in nodes if isinstance(n, ast.FunctionDef)}
        own |= {n.attr for n in attributes if isinstance(n.ctx, ast.Store)}
        found |= {n.attr for n in attributes if re.match("_[a-z]", n.attr) and n.attr not in own}
    return found


def test_private_uses_are_recognised():
    text = "from ray.tune.registry import _global_registry\nimport ray._private.utils\ngroup._learner"
    assert private_uses(text) == {"ray.tune.registry._global_registry", "ray._private.utils", "_learner"}


def test_one_module_has_them_all():
    uses = {str(path.relative_to(SOURCE)): private_uses(path.read_text()) for path in SOURCE.rglob("*.py")}
    assert uses.pop("ray_internals.py")
    assert {path: names for path, names in uses.items() if names} == {}
