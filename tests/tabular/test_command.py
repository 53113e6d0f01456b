import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

from viac_ray.cli.commands.gpi import gpi
from viac_ray.errors import UserError

THEORY = Path(__file__).parents[2] / "docs" / "theory.md"
LIST_PACKAGES = """
import atexit, sys
atexit.register(lambda: print(*{name.split(".")[0] for name in sys.modules}, file=sys.stderr))
"""


def run_python(code, *arguments):
    """What the code printed, and the packages that it imported."""
    done = subprocess.run([sys.executable, "-c", LIST_PACKAGES + code, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(), set(done.stderr.decode().split())


def test_the_command_draws_its_figures_and_prints_the_documented_table(tmp_path):
    out = tmp_path / "new" / "folder"
    printed, packages = run_python("from viac_ray.cli.main import main; main()", "gpi", "--out", out)

    assert "matplotlib" in packages
    assert not packages & {"ray", "torch"}
    table = printed.split("\n\n")[0]
    assert len(table.splitlines()) == 13
    assert table in THEORY.read_text(encoding="utf-8")
    for name in ("convergence", "counterexamples", "improvement"):
        assert imread(out / f"{name}.png")[..., :3].std() > 0.05
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_package_imports_numpy_alone():
    _, with_numpy = run_python("import numpy")
    _, with_tabular = run_python("import viac_ray.tabular")
    assert with_tabular - with_numpy - sys.stdlib_module_names == {"viac_ray"}


@pytest.mark.parametrize(("out", "message"), [("file", "is a file"), ("file/below", "Not a directory")])
def test_an_out_that_cannot_be_a_folder_is_refused(tmp_path, out, message):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=message):
        gpi(tmp_path / out)


def test_the_documented_examples_print_what_they_say(capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", THEORY.read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert capsys.readouterr().out.splitlines() == promised
