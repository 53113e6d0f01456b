"""Sweep files as people write them."""

import copy
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from command import viac
from hypothesis import given
from hypothesis import strategies as st

from viac_ray.errors import UserError, nearest
from viac_ray.runs import Run, declared_names, resolve
from viac_ray.sweep.spec.file import PRESETS, read_document
from viac_ray.sweep.spec.grid import expand, sweep_settings
from viac_ray.sweep.spec.other_libraries import OUR_WAY
from viac_ray.sweep.spec.schema import json_schema, reference_table

TOY = "env: toys:Reach-v0\n"
BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(text, *overrides):
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return json.loads(viac("sweep", "s.yaml", *overrides, "--dry-run", "--json"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (TOY + "expectlie: 0.7", "Did you mean `expectile`?"),
        (TOY + "Gamma: 0.7", "Did you mean `gamma`?"),
        ("evn: walker-walk", "Did you mean `env`?"),
        ("env: walker-wlak", "Did you mean `walker-walk`?"),
        ("env: pendulum-v1", "Did you mean `Pendulum-v1`?"),
        ("env: no_such_module:Env-v0", "No module named 'no_such_module'"),
        ("seeds: 3", "`env` is missing"),
        (TOY + "tau: 0.75", "Write `expectile` for the paper's tau, or `polyak`"),
        (TOY + "variants: [{tau: 0.75}]", "`tau` is ambiguous"),
        (TOY + "seeds: 2\nseeds: 3", "line 3: `seeds` is given twice"),
        (TOY + "expectile: [0.5, 1.0]", "`expectile` is 1.0, but should be less than 1"),
        (TOY + "expectile: 0.5, 0.75", "Write a list in brackets"),
        (TOY + "expectile: 0,75", "without commas"),
        (TOY + "expectile: .nan", "`expectile` is nan"),
        (TOY + "expectile:", "`expectile` is empty"),
        (TOY + "steps: 1,000,000", "without commas"),
        (TOY + "steps: 1.5", "`steps` is 1.5"),
        (TOY + "steps: [1M, 3M]", "`steps` cannot be an axis"),
        (TOY + "batch_size: true", "`batch_size` is True, but should be a number"),
        (TOY + "expectile: []", "`expectile` is an empty list"),
        (TOY + "seeds: 0", "`seeds` is 0"),
        (TOY + "seeds: [1, 1]", "a seed twice"),
        (TOY + "seeds: [1, -1]", "`seeds`"),
        (TOY + "seed: 3", "`seeds: [3]`"),
        (TOY + "samples: 8", "No run uses `samples`: it needs `operator` best_of_n"),
        (TOY + "operator: none\nexpectile: 0.7", "No run uses `expectile`"),
        (TOY + "alpha: 0.2", "No run uses `alpha`: it needs `algorithm` sac"),
        (TOY + "algorithm: sac\nalpha: 0.2\nalpha_lr: 0.1", "No run uses `alpha_lr`"),
        (TOY + "variants: [{operator: best_of_n}, {samples: 8}]", "No run uses `samples`"),
        (TOY + "algorithm: ppo", "'td3', 'sac' or 'td7'"),
        (TOY + "operator: bestofn", "Did you mean `best_of_n`?"),
        (TOY + "operator: [none, operators: Sound]", "with no space"),
        (TOY + "operator: operators:Bolder\nexpectile: 0.2", "`expectile` is below `floor`"),
        (TOY + "operator: toys:Reach", "must subclass viac_ray.Operator"),
        (TOY + "algorithm: sac\noperator: policy_gradient", "not defined for `algorithm: sac`"),
        ("env: CartPole-v1", "discrete actions"),
        ("env: toys:Pixels-v0", "pixel observations"),
        ("env: toys:Endless-v0", "Set `max_episode_steps`"),
        ("env: lqr-lqr_2_1", "unbounded actions"),
        (TOY + "env_config: {colour: red}", "colour"),
        (TOY + "name: ../elsewhere", "not a path"),
        (TOY + "name: 1.10", "Put it in quotes"),
        (TOY + "seeds: 50001\ngamma: [0.9, 0.99]", "100,002 runs, and the limit is 100,000"),
        (TOY + "seeds: 2e9", "the limit is 100,000"),
        (TOY + "resources: {gpus: 1}", "`gpus` is not a setting"),
        (TOY + "resources: {cpus_per_trial: 9999}", "`cpus_per_trial` is 9999"),
        (TOY + "buffer_size: 2e9\nsteps: 2e9\nhidden_size: 65536\nhidden_layers: 32", "of memory"),
        (TOY + "variants: [{name: x}]", "Move it out of `variants`"),
        (TOY + "variants: {operator: none}", "must be a list of mappings"),
        (TOY + "resources:\n\tmax_trials: 1", "line 3 is not valid YAML: indent with spaces"),
        (TOY + "steps: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("env: " + "[" * 5000, "not valid YAML"),
        ("env: &a [*a]", "Check its aliases"),
        ("name:\xa0s\n" + TOY, "non-breaking spaces"),
        (BOMB, "Check its aliases"),
        ("#" * 300_000, "over 256 KiB"),
        ("", "`setting: value` lines"),
        ("# caf\xe9\n".encode("latin-1") + TOY.encode(), "UTF-8"),
    ],
    ids=lambda value: str(value).removeprefix(TOY)[:40],
)
def test_bad_input_is_named_in_a_line_or_two_and_nothing_is_written(text, named):
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    message = viac("sweep", "s.yaml", code=2)
    assert named in message
    assert len(message.splitlines()) <= 2
    assert [path.name for path in Path().iterdir()] == ["s.yaml"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["sweep", "quikstart"], "Did you mean `quickstart`?"),
        (["sweep", "figure4"], "`figure2`"),
        (["sweep", "Table_1"], "`figure2`"),
        (["sweep", "figure8"], "`viac gpi`"),
        (["sweep", "figure9"], "The presets are"),
        (["sweep", "figure2.yaml"], "Did you mean `figure2`?"),
        (["sweep", "quickstart", "learning_rate=1e-3"], "write `actor_lr` and `critic_lr`."),
        (["sweep", "quickstart", "total_timesteps=1M"], "write `steps`."),
        (["sweep", "quickstart", "max_timesteps=1M"], "write `steps`."),
        (["sweep", "quickstart", "ent_coef=0.2"], "write `alpha`."),
        (["sweep", "quickstart", "policy-noise=0.2"], "write `target_noise`."),
        (["sweep", "quickstart", "gradient_steps=2"], "write `updates_per_step`."),
        (["sweep", "quickstart", "env_config..a=1"], "cannot be set"),
        (["sweep", "quickstart", "variants.0.gamma=1"], "cannot be set"),
        (
            ["sweep", "quickstart", "env_config={a: [1]}", "env_config.a.b=1"],
            "`env_config.a` is not a mapping",
        ),
        (["sweep", "quickstart", "seeds"], "key=value"),
        (["sweep", "quickstart", "tau=0.5"], "`tau` is ambiguous"),
        (["sweep", "quickstart", "seeds=1", "seeds=2"], "given twice"),
        (["sweep", "quickstart", "operator=none", "expectile=0.7"], "No run uses `expectile`"),
        (["sweep", "quickstart", "--storage", "gs://bucket"], "a folder or s3://"),
        (["sweep", "quickstart", "--tracking-uri", "localhost:5000"], "http://HOST:PORT"),
        (["sweep", "quickstart", "--tracking-uri", "htp://me:secret@host"], "me:***@host"),
        (["status", "nothing"], "There is no sweep 'nothing'"),
        (["ui"], "There are no sweeps"),
    ],
)
def test_bad_arguments(arguments, named):
    assert named in viac(*arguments, code=2)
    assert not list(Path().iterdir())


CLEAN = "env: cartpole-swingup\nalgorithm: td3\nactor_lr: 0.0002\nsteps: 500000\nbuffer_size: 2000000\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.0002", "2e-4")
        .replace("2000000", "2e6")
        .replace("500000", "500k")
        .replace("td3", "TD3"),
        CLEAN.replace("0.0002", "'2E-4'").replace("2000000", "2_000_000").replace("500000", "0.5M"),
        CLEAN.replace("cartpole-swingup", "dm_control/cartpole-swingup-v0")
        + "gamma: 0.99\nrevision: 1\noperator: None\n",
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN + "resources:\n#  max_trials: 1\n",
    ],
)
def test_other_spellings_give_the_same_runs(text):
    assert planned(text)["runs"] == planned(CLEAN)["runs"]


def test_the_grid_is_the_union_of_its_variants():
    text = (
        TOY
        + "expectile: [0.6, 0.7]\nseeds: [3, 5]\n"
        + "variants: [{}, {operator: none}, {expectile: 0.7, seeds: [5, 6]}]"
    )
    found = [(run["settings"].get("expectile"), run["seed"]) for run in planned(text)["runs"]]
    assert found == [(0.6, 3), (0.6, 5), (0.7, 3), (0.7, 5), (None, 3), (None, 5), (0.7, 6)]


def test_overrides_beat_the_file_and_its_variants():
    text = TOY + "expectile: 0.7\nvariants: [{seeds: 5}]\nresources: {max_trials: 1}"
    plan = planned(text, "seeds=2", "operator=none", "resources.runs_per_trial=2", "name=007")
    assert [(run["settings"]["operator"], run["seed"]) for run in plan["runs"]] == [("none", 0), ("none", 1)]
    assert (plan["name"], len(plan["trials"])) == ("007", 1)


def read(text, *overrides):
    Path("s.yaml").write_text(text)
    return read_document("s.yaml", overrides)[0]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        *((word, "`false`") for word in ("no", "Off", "NO", "fALSE")),
        *((word, "`true`") for word in ("yes", "on")),
        *((word, "`null`") for word in ("None", "none")),
        *((word, "digits") for word in ("10k", "1.5M", "1,000", "0,5", "1/3", "2**10", "5%", "-inf", ".5e3")),
        ("(1, 2)", "brackets"),
    ],
)
def test_an_unquoted_lookalike_in_env_config_is_refused_and_a_quoted_one_is_text(word, meant):
    for text, *overrides in [
        ["env_config:\n  a:\n    b: WORD"],
        ["variants:\n- env_config:\n  - a:\n    - WORD"],
        ["operator: &x WORD\nenv_config: {a: *x}"],
        [TOY, "env_config.a.b=WORD"],
    ]:
        with pytest.raises(UserError, match=rf"line \d.*env_config\.a.*{meant}.*in quotes"):
            read(*(each.replace("WORD", word) for each in (text, *overrides)))
        assert repr(word) in str(read(*(each.replace("WORD", f"'{word}'") for each in (text, *overrides))))


def test_other_text_in_env_config_stays_text_and_an_override_can_mend_the_file():
    text = "steps: 10k\nenv_config: {on: y, a: north, b: 3d, c: 1.2.3, d: !!str no, e: 1e3, f: no}"
    config = read(text, "env_config.f=false")["env_config"]
    assert config == {"on": "y", "a": "north", "b": "3d", "c": "1.2.3", "d": "no", "e": 1000.0, "f": False}
    assert {type(each) for each in (*config, *config.values())} == {str, float, bool}


@pytest.mark.parametrize(
    ("config", "named"),
    [("{gain:5}", "`gain: VALUE`"), ("{gain=5}", "`gain: VALUE`"), ("{start: 2024-01-31}", "in quotes")],
)
def test_other_misreadings_of_env_config(config, named):
    with pytest.raises(UserError, match=named):
        read(TOY, f"env_config={config}")


def test_a_nested_override_reaches_each_config_and_nothing_else():
    text = "env_config: [{physics: &p {gain: 1, mass: 2}, spare: *p}, {}]\nvariants: [{env_config: {a.b: 1}}]"
    document = read(text, "env_config.physics.gain=5")
    assert document["env_config"] == [
        {"physics": {"gain": 5, "mass": 2}, "spare": {"gain": 1, "mass": 2}},
        {"physics": {"gain": 5}},
    ]
    assert document["variants"] == [{"env_config": {"a.b": 1, "physics": {"gain": 5}}}]
    assert read("env_config: {a.b: 1}", "env_config.a.b=2")["env_config"] == {"a.b": 2}
    assert read(TOY, "env_config.a.b=2", "env_config={c: 3}")["env_config"] == {"a": {"b": 2}, "c": 3}


def nested(first, each, levels=12):
    """A flow mapping in which each anchor uses the one before it nine times."""
    uses = (each.replace("@", f"*a{i} ").replace("ALL", ", ".join([f"*a{i}"] * 9)) for i in range(levels))
    return "{" + ", ".join(f"a{i}: &a{i} {value}" for i, value in enumerate([first, *uses])) + "}"


@pytest.mark.parametrize(
    "config",
    [
        nested("{k: 1}", "{<<: [ALL]}"),
        nested("[1]", "{? [ALL] : 1}"),
        nested("[1]", "!!set {? [ALL]}"),
        nested("[1]", "!!omap [k: [ALL]]"),
        nested("[1]", "!!pairs [k: [ALL]]"),
        nested("x" * 100_000, "[ALL]", levels=3),
        nested("[1]", "[@]", levels=500),
        "&a {<<: *a}",
        "{a: &a [" + "1," * 99 + "], b: [" + "*a," * 80_000 + "]}",
    ],
    ids=["merge", "key", "set", "omap", "pairs", "text", "deep", "itself", "wide"],
)
def test_each_form_of_alias_expansion_is_refused_within_two_seconds(config):
    for arguments in ([f"env_config: {config}"], [TOY, f"env_config={config}"]):
        start = time.process_time()
        with pytest.raises(UserError, match="Check its aliases"):
            read(*arguments)
        assert time.process_time() - start < 2


def test_a_large_config_is_not_multiplied_by_the_seeds_and_modest_aliases_work():
    with pytest.raises(UserError, match="the limit is 256 MiB"):
        expand(read(TOY + f"seeds: 99k\nenv_config: {nested('[1]', '[ALL]', levels=4)}"))
    config = read("env_config: {a: &a {x: 1, y: 2}, b: {<<: *a, y: 3}}")["env_config"]
    assert config["b"] == {"x": 1, "y": 3}


def test_python_values_give_the_runs_of_the_same_file_and_are_left_unchanged():
    config = {"physics": {"gain": np.int64(1), "size": (1, 2)}, "xml": Path("a.xml"), "mode": "no"}
    source = {"env": np.str_("x"), "seeds": range(2, 4), "variants": ({"env_config": config},)}
    overrides = {"env_config.physics.gain": np.array(5), "gamma": np.array([0.9, 0.99], np.float32)}
    before = copy.deepcopy((source, overrides))
    document, overridden, path = read_document(source, overrides)
    text = "env: x\nseeds: [2, 3]\ngamma: [0.9, 0.99]\n"
    text += "env_config: {physics: {gain: 5, size: [1, 2]}, xml: a.xml, mode: 'no'}"
    assert [run.id for run in expand(document)] == [run.id for run in expand(read(text))]
    assert (overridden, path) == ({"env_config", "gamma"}, None)
    assert repr((source, overrides)) == repr(before)
    with pytest.raises(UserError, match="`name` is missing"):
        sweep_settings(document)
    with pytest.raises(UserError, match="`seeds` takes the sweep past"):
        read_document({"seeds": range(10**12)})


def test_each_name_from_another_library_leads_to_settings_of_ours():
    ours = declared_names(set()) | {"steps", "seeds", "name", "resources"}
    assert not ours & set(OUR_WAY)
    assert set(re.findall(r"`(\w+)", " ".join(OUR_WAY.values()))) <= ours


@pytest.mark.parametrize(
    ("typed", "choice", "offered"),
    [
        ("batchSize", "batch_size", True),
        ("lerning_strats", "learning_starts", True),
        ("Hopper-v3", "Hopper-v5", True),
        ("learning_rate", "learning_starts", False),
        ("target_entropy", "target_noise", False),
        ("n_steps", "steps", False),
        ("game", "name", False),
        ("run-2", "run-3", False),
        ("quadruped-hop", "quadruped-run", False),
        ("eval/return_max", "eval/return_mean", False),
    ],
)
def test_only_a_misspelling_gets_a_guess(typed, choice, offered):
    assert nearest(typed, [choice]) == f"Did you mean `{choice}`?" * offered


def test_the_plan_warns_of_what_will_not_be_measured():
    notes = " ".join(planned(TOY + "steps: 7000")["notes"])
    assert all(
        part in notes for part in ("No bias for", "Nothing will be learned", "last metrics are at step 5,000")
    )


def test_run_ids_never_change():
    ids = [
        Run(resolve({"env": "walker-walk", "algorithm": name, "operator": "expectile"})[0], 0).id
        for name in ("td3", "sac", "td7")
    ]
    assert ids == ["aaae7d5e17d7", "374364934f48", "70975805112c"]


@given(st.permutations(["env", "seeds", "gamma", "expectile"]), st.integers(1, 10**6), st.integers(1, 4))
def test_ids_ignore_order_budget_resources_and_other_operators_settings(order, steps, seeds):
    document = {"env": "x", "seeds": seeds, "gamma": [0.9, 0.5], "expectile": 0.7}
    wider = {key: document[key] for key in order} | {"steps": steps, "checkpoint_seconds": 5, "samples": 3}
    ids = [run.id for run in expand(document)]
    assert len(set(ids)) == 2 * seeds
    assert set(ids) < {run.id for run in expand(wider | {"operator": ["best_of_n", "expectile"]})}


def test_the_starter_file_runs_and_its_commented_settings_are_the_defaults():
    viac("init")
    assert "exists already" in viac("init", code=2)
    text = Path("sweep.yaml").read_text()
    schema = json.loads(Path(text.splitlines()[0].partition("$schema=")[2]).read_text())
    jsonschema.validate(read_document("sweep.yaml")[0], schema)
    runs = planned(text)["runs"]
    assert len(runs) == 12
    uncommented = (
        text.replace("# gamma:", "gamma:")
        .replace("# env_config:", "env_config:")
        .replace("# actor_lr:", "actor_lr:")
    )
    assert planned(uncommented.replace("# resources:", "resources:").replace("#   ", "  "))["runs"] == runs


@pytest.mark.parametrize(
    "document", [{"tau": 0.5}, {"expectile": [0.5, 2]}, {"steps": "many"}, {"operator": ["none"], "x": 1}]
)
def test_the_schema_refuses_mistakes(document):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json_schema())


@pytest.mark.parametrize(("preset", "runs"), [(1, 100), (2, 1080), (3, 1080), (5, 360), (6, 60), (7, 180)])
def test_presets(preset, runs):
    jsonschema.validate(read_document(PRESETS / f"figure{preset}.yaml")[0], json_schema())
    assert f"figure{preset}: {runs:,} runs" in viac("sweep", f"figure{preset}", "--dry-run")


def test_the_reference_page_is_current():
    assert reference_table() in (Path(__file__).parents[2] / "docs/settings.md").read_text()


def test_help_loads_no_heavy_library():
    heavy = {"numpy", "pydantic", "torch", "ray", "mlflow"}
    script = f"import sys, viac_ray.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
