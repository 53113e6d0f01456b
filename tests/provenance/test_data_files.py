"""An edit to any file of the user's that shapes the task is caught, and to no other."""

import os
from pathlib import Path

import gymnasium.envs.mujoco
import pytest
from gymnasium.envs.registration import EnvSpec

from viac_ray.errors import UserError

MODEL = '<mujoco><include file="parts/floor.xml"/></mujoco>'
FLOOR = '<mujocoinclude><option timestep="0.{}"/></mujocoinclude>'
MUJOCO = "__import__('mujoco').MjModel.from_xml_path({}).opt.timestep"
READS = {
    "json": ("json.loads((HERE / 'cart.json').read_text())", "cart.json", "0.{}"),
    "built name": ("open('ca' + 'rt').read()", "cart", "0.{}"),
    "module by name": (
        "importlib.import_module('cart_' + 'constants').PUSH",
        "cart_constants.py",
        "PUSH = 0.{}",
    ),
    "another program": ("subprocess.check_output(['cat', 'cart' + '.txt'])", "cart.txt", "0.{}"),
    "mapped": ("__import__('numpy').memmap('cart' + chr(46) + 'bin', 'u1')[2] / 200", "cart.bin", "0.{}"),
    "native include": (MUJOCO.format("str(HERE / 'assets' / 'cart.xml')"), "assets/parts/floor.xml", FLOOR),
    "native pattern": (MUJOCO.format("f'{HERE}/assets/{chr(99)}art.xml'"), "assets/parts/floor.xml", FLOOR),
}


@pytest.mark.parametrize(
    ("how", "when"),
    [*((how, "at_start") for how in READS), ("built name", "later"), ("module by name", "later")],
)
def test_an_edit_to_a_file_that_the_environment_reads_is_refused_until_declared(lab, how, when):
    expression, file, text = READS[how]
    lab.write_env(**{when: expression})
    lab.write({file: text.format(2), "assets/cart.xml": MODEL, "notes.json": "", "plot.py": ""})
    lab.run()
    lab.write({"notes.json": "unrelated", "plot.py": "unrelated = 1"})
    assert len(lab.plan(steps=30).waiting) == 1

    lab.write({file: text.format(3)})
    with pytest.raises(UserError, match=rf"results: {file}\.\nSet `revision: 2`"):
        lab.plan(steps=30)
    assert f"Your edit to {file} is taken" in lab.launch(lab.plan(same_code=True)).notes[0]
    assert lab.plan().waiting == []


def test_a_model_that_env_config_names_counts_for_gymnasiums_own_environments(lab):
    model = (Path(gymnasium.envs.mujoco.__file__).parent / "assets/inverted_pendulum.xml").read_text()
    settings = {"env": "InvertedPendulum-v5", "env_config": {"xml_file": "./mine.xml"}}
    lab.write({"mine.xml": model})
    lab.run(**settings)
    lab.write({"mine.xml": model.replace("-9.81", "-1.6")})
    with pytest.raises(UserError, match=r"mine\.xml"):
        lab.plan(**settings)


def test_a_new_file_that_the_environment_picks_up_is_an_edit(lab):
    lab.write_env("sum(float(each.read_text()) for each in HERE.glob('levels/*'))")
    lab.write({"levels/1": "0.1"})
    lab.run()
    lab.write({"levels/2": "0.2"})
    with pytest.raises(UserError, match="levels/2"):
        lab.plan()


def test_a_new_file_in_a_folder_that_the_environment_lists_is_an_edit(lab):
    lab.write_env(later="0 * len(list((HERE / 'tracks').iterdir()))")
    lab.write({"tracks/1": ""})
    lab.run()
    assert len(lab.run(seeds=2)) == 1
    lab.write({"tracks/2": ""})
    with pytest.raises(UserError, match="tracks/"):
        lab.plan(seeds=3)


@pytest.mark.parametrize(
    "writing",
    [
        "(HERE / 'steps.dat').open('a').write('.')",
        "__import__('sqlite3').connect('steps.db', isolation_level=None)"
        ".execute(f'PRAGMA user_version={id(self) % 99}').rowcount",
        "len(subprocess.check_output('echo $$ > solved.dat', shell=True) + open('solved.dat', 'rb').read())",
        "open(f'{id(self)}.svg', 'w').write('.') + len(f'{self}.svg')",
    ],
    ids=["log", "database", "another program's output", "pictures"],
)
def test_what_the_environment_writes_is_no_edit(lab, writing):
    lab.write_env(later=f"0 * ({writing})")
    assert [len(lab.run(steps=steps, eval_episodes=0)) for steps in (20, 30, 40)] == [1, 1, 1]


def test_a_model_that_changes_under_native_code_fails_the_run(lab):
    lab.write_env(later=MUJOCO.format("'cart.xml'"))
    lab.write({"cart.xml": MODEL, "parts/floor.xml": FLOOR.format(1)})
    plan = lab.launch(lab.plan())
    _, pack = lab.take_up(plan, plan.launch.runs[0])
    pack.advance(12)
    lab.write({"parts/floor.xml": FLOOR.format(2)})
    pack.advance()
    assert "floor.xml has changed since" in pack.endings[0].fault.cause
    assert [row["step"] for row in pack.take_rows()[0]] == [0, 10]


def test_an_environment_that_a_sweep_could_not_store_is_refused(lab, monkeypatch):
    import quirks

    in_a_cell = type("Cell", (quirks.Steady,), {"__module__": "__main__"})
    monkeypatch.setitem(gymnasium.registry, "Cell-v0", EnvSpec("Cell-v0", in_a_cell, max_episode_steps=5))
    for env, advice in (("Steady-v0", "as in quirks:Steady-v0"), ("Cell-v0", "Put it in a file")):
        with pytest.raises(UserError, match=advice):
            lab.plan(env=env)


def test_two_sweeps_in_one_process_each_get_their_own_module_of_one_name(lab):
    found = []
    for folder, push in (("easy", "0.2"), ("hard", "0.9"), ("easy", "0.2")):
        (lab.folder / folder).mkdir(exist_ok=True)
        project = type(lab)(lab.folder / folder)
        vars(project).update(name=lab.name, env=lab.env, operator=lab.operator)
        project.write_env(push)
        project.write_operator(push)
        os.chdir(project.folder)
        code = project.plan(operator=lab.operator).code.values()
        paths = {path.parent for each in code for path in each.paths.values() if lab.name in path.name}
        found.append(paths == {project.folder})
    assert found == [True] * 3


def test_a_file_that_changes_under_a_running_environment_fails_the_run(lab):
    lab.write_env(later="open('wind').read()")
    lab.write({"wind": "0.01"})
    plan = lab.launch(lab.plan())
    _, pack = lab.take_up(plan, plan.launch.runs[0])
    pack.advance(12)
    lab.write({"wind": "0.02"})
    pack.advance()
    assert "wind has changed since the sweep was launched" in pack.endings[0].fault.cause
    assert [row["step"] for row in pack.take_rows()[0]] == [0, 10]


@pytest.mark.parametrize("name", ["random", "scipy"])
def test_a_module_with_a_librarys_name_is_named_as_the_cause(lab, name):
    lab.write({f"{name}.py": "class Own: ..."})
    lab.write_env()
    for settings in ({"env": f"{name}:Cart-v0"}, {"operator": f"{name}:Own"}):
        with pytest.raises(UserError, match=f"{name}.py has the name of a library"):
            lab.plan(**settings)
