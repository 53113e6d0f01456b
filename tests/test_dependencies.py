"""What the package imports, it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
# IPython is imported only inside its own kernel.
EXEMPT = {*sys.stdlib_module_names, "viac_ray", "IPython"}


def spelled(requirement):
    return re.sub(r"[-_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


def test_every_import_is_a_dependency_or_in_an_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed
    ]
    declared, providers = set(map(spelled, project["dependencies"] + extras)), packages_distributions()
    imported = set()
    for path in (ROOT / "viac_ray").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                imported |= {name.partition(".")[0] for name in names}
    assert {name for name in imported - EXEMPT if not declared & set(map(spelled, providers[name]))} == set()
