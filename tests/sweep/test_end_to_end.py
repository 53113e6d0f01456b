"""The product as a new user meets it: installed, outside the checkout, following the docs."""

import ipaddress
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests
from command import viac
from sweeps import User, answers, free_port, in_mlflow, points, wait_until

from viac_ray.sweep.plan.plan import read_launch
from viac_ray.sweep.trial.trainables import TRAINABLES

ROOT = Path(__file__).parents[2]
CUT_DOWN = ["steps=40", "seeds=1", "learning_starts=36", "eval_every=20", "hidden_size=8", "batch_size=8"]


def write_examples(folder):
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("extending", "environments"))
    examples = re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page, re.DOTALL)
    assert [name for name, _ in examples] == ["softmax.py", "mine.yaml", "slider.py"]
    for name, text in examples:
        (folder / name).write_text(text)


def listening_addresses(processes):
    for process in processes:
        with suppress(psutil.Error):
            for each in process.net_connections():
                for end in filter(None, (each.laddr, each.raddr)):
                    address = ipaddress.ip_address(end.ip)
                    yield getattr(address, "ipv4_mapped", None) or address


def test_the_quickstart_from_a_wheel_stays_on_loopback_and_shows_in_the_ui(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    with User(tmp_path / "elsewhere") as user:
        user.environment["PYTHONPATH"] = str(tmp_path / "site")
        for ours in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "MUJOCO_GL"):
            del user.environment[ours]  # The product must need none of the test suite's settings.
        driver = user.start("sweep", "quickstart", "name=s", *CUT_DOWN, "max_episode_steps=20")
        addresses, homes = set(), set()
        while driver.poll() is None:
            addresses |= set(listening_addresses(processes := user.processes()))
            for process in processes:
                with suppress(psutil.Error):
                    if any(part.endswith("dashboard.py") for part in process.cmdline()):
                        homes.add(process.environ()["HOME"])
            with suppress(subprocess.TimeoutExpired):
                driver.wait(0.5)
        output = user.finish(driver, 0)
        assert addresses and all(address.is_loopback for address in addresses)
        assert [Path(home, "ray_bootstrap_config.yaml").read_text() for home in homes] == ["{}"]
        assert re.search(r"expectile=0.75 +[\d.]+ +1/1 +40\n", output)
        assert "Warning" not in output and "Warning" in user.run("logs", "s")
        assert user.sweep.last_launch().paths[0] == str(tmp_path / "site/viac_ray/presets")

        port = free_port()
        user.start("ui", "--port", port)
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        assert "<title>MLflow</title>" in requests.get(f"http://127.0.0.1:{port}", timeout=30).text
        assert all(address.is_loopback for address in listening_addresses(user.processes()))
        assert in_mlflow(f"http://127.0.0.1:{port}")[1] == points(user.export(), perf=True)
        assert {path.name for path in user.folder.iterdir() if "output" not in path.name} == {
            "s.yaml",
            "out.csv",
            "viac_runs",
        }


def test_the_documented_operator_and_environment_run_and_an_edit_is_caught(tmp_path):
    write_examples(tmp_path)
    with User(tmp_path) as user:
        sweep = ["sweep", "mine.yaml", "name=s", *CUT_DOWN]
        assert user.run("doctor", "--operator", "softmax:Softmax").count("capture") == 3
        user.run(*sweep, "resources={runs_per_trial: 2, cpus_per_trial: 2}")
        export = user.export()
        gaps = export[export.metric == "train/target_gap"].set_index("temperature").value
        assert gaps[0.1] > gaps[1.0] > 0
        assert export.run.nunique() == 3
        with (tmp_path / "softmax.py").open("a") as file:
            file.write("SCALE = 2\n")
        assert "revision: 2" in user.run(*sweep, code=2)


def test_debug_runs_in_this_process_and_stores_nothing(tmp_path, monkeypatch):
    from viac_ray.agents.operators.expectile import Expectile

    calls, real = [], Expectile.critic_loss
    monkeypatch.setattr(Expectile, "critic_loss", lambda *arguments: calls.append(1) or real(*arguments))
    monkeypatch.chdir(tmp_path)
    assert "step 40  " in viac("sweep", "quickstart", "--debug", "max_episode_steps=20", *CUT_DOWN)
    assert len(calls) == 4
    assert not list(tmp_path.iterdir())


def test_debug_picks_a_run_with_the_users_operator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(
        "env: Pendulum-v1\noperator: [none, operators:Sound]\nsteps: 1\neval_episodes: 0"
    )
    assert "operators:Sound" in viac("sweep", "s.yaml", "--debug")


@pytest.mark.parametrize(("figure", "settings"), [(1, 5), (2, 9), (3, 5), (5, 3), (6, 3), (7, 9)])
def test_every_setting_of_every_preset_trains(figure, settings):
    runs = read_launch(
        f"figure{figure}", [*CUT_DOWN, "env=hopper-hop", "max_episode_steps=10", "update_every=2"]
    ).runs
    losses = set()
    for run in runs:
        config = TRAINABLES[run.settings["algorithm"]].get_default_config().environment("hopper-hop")
        algorithm = config.training(steps=run.steps).pack([run.settings | {"seed": run.seed}]).build_algo()
        algorithm.pack.engine.record = None  # Four updates are not worth recording.
        _, result = algorithm.train(), algorithm.train()
        assert result["done"]
        losses.add(result["learners"]["default_policy"]["critic_loss"])
    assert len(runs) == len(losses) == settings
