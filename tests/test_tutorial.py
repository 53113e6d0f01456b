"""The tutorial works as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sweeps import User

BLOCKS = re.findall(
    r"```(\w+)\n(.*?)```", (Path(__file__).parents[1] / "docs/tutorial.md").read_text(), re.DOTALL
)


@pytest.mark.slow
def test_every_block_of_the_tutorial_runs(tmp_path):
    printed = []
    with User(tmp_path) as user:
        user.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for language, text in BLOCKS:
            if language == "yaml":
                (tmp_path / text.split()[1]).write_text(text)
            if language in ("yaml", "text"):
                continue
            command = ["bash", "-ec", text] if language == "sh" else [sys.executable, "-c", text]
            done = subprocess.run(command, cwd=tmp_path, env=user.environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            printed.append(done.stdout)
    first, more, answer, python, search = printed
    assert "1 race of 12" in search
    assert "6 finished" in first and "4 pending, 6 stopped" in more and "10 finished" in more
    assert "95% interval" in answer and (tmp_path / "report/index.html").exists()
    returns = [
        float(line.split()[1]) for line in python.splitlines() if line.startswith(("none", "expectile"))
    ]
    assert len(returns) == 2 and min(returns) > -1000  # An untrained policy earns about -1,300.
