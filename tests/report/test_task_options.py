"""Action repeats, wrappers and schedules, as reports and exports show them."""

import json

import numpy as np

from viac_ray import Sweep
from viac_ray.redact import redact, remember_secrets_of
from viac_ray.report.build import build_report
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.options import Options

RISING = np.arange(11.0)
SCHEDULE = {"expectile": {"from": 0.5, "to": 0.8, "over": 1_000_000}}


def test_repeats_and_wrappers_make_tasks_of_their_own(made_up):
    wrappers = [{"gymnasium.wrappers:ClipAction": {}}, {"mine:Noise": {"size": 3}}]
    made_up.add([1]).add([2], action_repeat=2, expectile=0.7)
    assert compare_overall(made_up.study()) is None
    study = made_up.add([3], wrappers=wrappers).add([4], wrappers=wrappers[::-1]).study()
    assert {task.name: len(task.runs) for task in study.tasks if not task.gains} == {
        "walker-walk": 1,
        "walker-walk action_repeat=2": 1,
        "walker-walk wrappers=ClipAction+mine:Noise(size=3)": 1,
        "walker-walk wrappers=mine:Noise(size=3)+ClipAction": 1,
    }


def test_a_report_counts_simulator_steps(made_up):
    made_up.add([RISING], action_repeat=4).add([RISING[:6]], action_repeat=4, state="stopped", first_seed=1)
    report = build_report(made_up.sources(), Options())
    [axis] = report.figures["return"].axes
    assert (axis.get_xlabel(), axis.lines[0].get_xydata()[-1].tolist()) == ("Simulator steps", [200, 5])
    assert "at simulator step 200" in report.headline
    [task] = made_up.study(at_step=239).tasks
    assert (task.step, len(task.runs)) == (200, 2)
    [task] = made_up.study(at_step=240).tasks
    assert (task.step, len(task.runs)) == (240, 1)


def test_a_repeat_keeps_dm_controls_scale(made_up):
    made_up.add([100], action_repeat=2).add([300], action_repeat=2, env="fish-swim")
    overall = compare_overall(made_up.study())
    assert overall.mean_score(*overall.variants) == 0.2


def test_outside_steps_are_simulator_steps_and_need_not_name_the_repeat(made_up, tmp_path):
    made_up.add([RISING], action_repeat=2).add([RISING], action_repeat=4)
    rows = [f"T,walker-walk,0,{step},{step}" for step in (0, 200)]
    (file := tmp_path / "theirs.csv").write_text("\n".join(["label,env,seed,step,return", *rows]))
    study = plan_study(read_sources([made_up.sweep], [file]))
    finals = [[group.returns.item() for group in task.groups.values()] for task in study.tasks]
    assert finals == [[5, 100], [2.5, 100]]


def test_a_schedule_is_named_drawn_as_a_level_and_left_out_of_table_1(made_up):
    made_up.add([1]).add([2], expectile=0.6).add([3], expectile=0.7).add([9], expectile=0.7, own=SCHEDULE)
    report, label = build_report(made_up.sources(), Options()), "VI-TD3 expectile=0.5..0.8@1M"
    assert f"the best setting is {label}." in report.headline
    figure = report.figures["final_return_by_expectile"]
    assert f"{label} (n=1)" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert [9, 9] in [list(line.get_ydata()) for line in figure.axes[0].lines]
    [table] = [part for part in report.sections["Final results"] if part.name == "table1"]
    assert [record["best_expectile"] for record in table.records] == [0.7]
    assert [each.label for each in made_up.study("expectile=0.5..0.8@1M").baselines] == [label]


def test_an_export_has_schedules_by_name_and_wrappers_as_json_without_secrets(made_up):
    wrappers = {"mine:AuthToken": {"api_key": "hunter2hunter2", "realm": "plain-words"}}
    made_up.add([1], expectile=0.7, own=SCHEDULE, wrappers=wrappers)
    row = Sweep.open("grid", storage=str(made_up.sweep.storage)).results().iloc[0]
    assert row.expectile == "0.5..0.8@1M"
    assert json.loads(row.wrappers) == [{"mine:AuthToken": {"api_key": "***", "realm": "plain-words"}}]


def test_a_wrappers_name_makes_no_secret_of_its_arguments():
    remember_secrets_of({"wrappers": [{"mine:AuthToken": {"api_key": "open-sesame", "realm": "the-lobby"}}]})
    assert redact("open-sesame the-lobby") == "*** the-lobby"
