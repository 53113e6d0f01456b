"""What travels to the nodes with a sweep, and what stays behind."""

import sys

import pytest

from viac_ray.errors import UserError
from viac_ray.provenance import bundle
from viac_ray.runs import Run


@pytest.fixture
def sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def send(files, **settings):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        with bundle.bundled([Run({"operator": "none"} | settings, 0)]) as folder:
            return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}

    return send


def test_a_module_brings_what_it_imports_and_names(sent):
    source = (
        f"import numpy, helper\nFILES = 'assets/arm.xml', '.env', '../up', '/etc', '', '\\0', '{'x' * 5000}'"
    )
    wanted = {"arm.py": source, "helper.py": "", "assets/arm.xml": "", "assets/mesh.stl": "", "map.txt": ""}
    private = {".env": "", "assets/.key": "", "notes.txt": "", "other.py": "", "viac_runs/s/file": ""}
    assert sent(wanted | private, env="arm:Arm-v0", env_config={"map": "map.txt"}) == wanted.keys()


def test_a_package_travels_whole(sent):
    wanted = {"lab/__init__.py": "", "lab/operators.py": "", "lab/data/table.csv": ""}
    assert (
        sent(wanted | {"lab/.git/config": ""}, env="walker-walk", operator="lab.operators:Mine")
        == wanted.keys()
    )


def test_installed_packages_stay(sent):
    assert sent({}, env="shimmy:Any-v0") == set()


def test_too_much_is_refused(sent, monkeypatch):
    monkeypatch.setattr(bundle, "LARGEST_BYTES", 100)
    with pytest.raises(UserError, match=r"largest is .*weights\.bin"):
        sent({"big.py": "FILE = 'weights.bin'", "weights.bin": "x" * 200}, env="big:Big-v0")
