"""A secret in `env_config` stays in the launch's own record."""

import copy
import pickle
import subprocess
import sys

import pytest
from command import viac

from viac_ray import redact as redacting
from viac_ray.errors import one_line
from viac_ray.redact import redact, remember_secrets, without_secrets
from viac_ray.runs import Run, resolve, short_groups
from viac_ray.tracking.experiment.links import link

SECRET = "hunter2-Zq81xw"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(redacting, "_remembered", set())
    monkeypatch.setattr(redacting, "_searched", set())


def shown(config):
    return without_secrets({"env": "x", "env_config": config})["env_config"]


@pytest.mark.parametrize(
    "name",
    [
        *("api_key", "apiKey", "APIKEY", "X-API-Key", "api_key_2", "openai_key", "key", "private_key"),
        *("password", "db_passwd", "dbpassword", "password_prod", "pwd", "token", "HF_TOKEN", "accessToken"),
        *("secret", "aws_secret_access_key", "credentials", "Authorization", "auth", "Cookie"),
    ],
)
def test_a_secret_is_known_by_its_key_at_any_depth(name):
    config = {name: SECRET, "servers": [{"port": 80, "login": {name: SECRET}}]}
    before = copy.deepcopy(config)
    assert shown(config) == {name: "***", "servers": [{"port": 80, "login": {name: "***"}}]}
    assert config == before


def test_ordinary_settings_are_kept():
    config = {
        "keyframe": "standing_01",
        "max_tokens": 512,
        "key_points": ["left_hand1"],
        "monkey": "capuchin",
    }
    config |= {
        "obs_key": "observation",
        "secret_rooms": 3,
        "use_token": True,
        "token": None,
        "compass": "north",
    }
    config |= {"token_file": "keys/token.txt", "eos_token": "</s>", "author": "someone", "bypass": 1}
    config |= {"url": "http://host:80/a?b=1", "tokenizer": "gpt2-large", "items": ["key", "door"]}
    assert shown(config) == config
    assert without_secrets({"env": "x"}) == {"env": "x"}


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        (f"postgres://me:{SECRET}@db/x", "postgres://me:***@db/x"),
        (f"https://host/x?a=1&api_key={SECRET}", "https://host/x?a=1&api_key=***"),
        (f"host=db password={SECRET} port=1", "host=db password=*** port=1"),
        ([f"Authorization: Bearer {SECRET}"], ["Authorization: ***"]),
        ([["Authorization", f"Bearer {SECRET}"]], [["Authorization", "***"]]),
        ({"credentials": {"user": "me", "code": SECRET}}, {"credentials": "***"}),
        ({"token": SECRET, "url": f"http://host/{SECRET}"}, {"token": "***", "url": "http://host/***"}),
    ],
)
def test_a_secret_inside_a_value_is_masked_there_and_in_any_text(value, masked):
    assert shown({"server": value}) == shown({"server": masked}) == {"server": masked}
    remember_secrets({"server": value})
    assert redact(f"Logging in with {SECRET}.") == "Logging in with ***."


@pytest.mark.parametrize("secret", ["it's \\ caf\xe9", "first-line\nsecond-line", 12345678, "abcd"])
def test_a_secret_is_masked_however_it_is_printed(secret):
    remember_secrets({"password": secret})
    for text in (str(secret), repr(secret), *str(secret).splitlines()):
        assert redact(f"step 1: {text}").replace("'", "").replace('"', "") == "step 1: ***"


def run_with(secret, seed=0):
    return Run(resolve({"env": "x", "env_config": {"api_key": secret}})[0], seed)


def test_runs_that_differ_only_in_a_secret_keep_their_ids_and_get_different_names():
    runs = [run_with(SECRET), run_with(SECRET + "2")]
    assert runs[0].id == "7d7b3488379d"  # This is its id in 0.2.0.
    for names in ([run.name for run in runs], list(short_groups(runs).values())):
        assert len(set(names)) == 2
        assert SECRET not in f"{names} {runs}"
    assert set(short_groups([run_with(SECRET, 0), run_with(SECRET, 1)]).values()) == {"x td3"}


def test_a_process_learns_the_secrets_of_a_run_that_it_is_sent(monkeypatch):
    sent = pickle.dumps(run_with(SECRET))
    monkeypatch.setattr(redacting, "_remembered", set())
    monkeypatch.setattr(redacting, "_searched", set())
    assert pickle.loads(sent).settings["env_config"] == {"api_key": SECRET}
    assert redact(SECRET) == "***"


def test_a_shortened_error_shows_no_part_of_a_secret():
    run_with(SECRET)
    for padding in range(270, 310):
        assert SECRET[:3] not in redact(one_line(ValueError(f"{'x' * padding} {SECRET} and more")))


def test_a_numeric_secret_does_not_spoil_other_numbers():
    remember_secrets({"password": 100_000})
    assert redact("steps=1000000 0.100000 password=100000") == "steps=1000000 0.100000 password=***"


def test_a_process_can_mask_all_that_it_prints_or_raises():
    script = f"""
import logging
from viac_ray.redact import mask_printing, remember_secrets
logging.basicConfig()
mask_printing()
remember_secrets({{"token": {SECRET!r}}})
print("printed", {SECRET!r})
logging.warning("logged %s", {SECRET!r})
raise ValueError({SECRET!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "printed ***\n"
    assert "logged ***" in done.stderr
    assert "ValueError: ***" in done.stderr


@pytest.mark.parametrize(
    "override",
    [
        "env_config.api_key=@",  # gym.make repeats its arguments when one is unknown.
        "env_config=api_key=@",
        "env_config={api_key:@}",
        "env_config={api_key: @, api_key: @}",
        "env_config={api_key: @, 1: 2}",
        "env_config.api_key:@",
        "env_config.api_key=*@",
        "env_config.api_key=!@",
        "env_config.api_key=(1@",
        "env_config.api_key=[@",
    ],
)
def test_no_message_about_bad_input_repeats_a_secret(override, tmp_path):
    arguments = ["quickstart", "env=Pendulum-v1", override.replace("@", SECRET), "--storage", tmp_path]
    assert SECRET[:6] not in viac("sweep", *arguments, "--dry-run", code=2)


def test_the_link_to_the_curves_survives_masking():
    address = link("https://me:hunter22@mlflow.example", "1")
    assert redact(f"{address}&api_key=abcdefgh") == f"{address}&api_key=***"
