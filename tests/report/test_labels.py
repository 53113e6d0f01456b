"""Labels, and other people's results, in a report."""

import numpy as np
import pytest

from viac_ray.errors import UserError
from viac_ray.report.compare.outside import read_outside
from viac_ray.report.compare.overall import compare_overall
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.compare.study import plan_study
from viac_ray.report.figures.sensitivity import draw_sensitivities
from viac_ray.report.options import Options
from viac_ray.report.tables.caveats import cautions
from viac_ray.report.tables.overestimation import overestimation_table
from viac_ray.report.tables.verdict import verdict_table

HEADER = "label,env,seed,step,return\n"
THEIRS = HEADER + "".join(
    f"Their SAC,walker-walk,{seed},{step},{step + seed}.5\n" for seed in (1, 3) for step in range(0, 121, 20)
)


def scores(study):
    return {t.name: {v.label: g.returns.tolist() for v, g in t.groups.items()} for t in study.tasks}


def baselines(study):
    return {v.label: b.label for task in study.tasks for v, b in task.baselines.items()}


@pytest.fixture
def written(tmp_path):
    def written(text):
        (tmp_path / "theirs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [tmp_path / "theirs.csv"]

    return written


def test_an_expectile_chosen_for_each_task_is_one_method_across_them(made_up):
    for env, expectile, score in (("hopper-hop", 0.6, 300), ("walker-run", 0.8, 500)):
        made_up.add([100], env=env, label="Plain").add([score], env=env, expectile=expectile, label="Tuned")
    study = made_up.study()
    overall = compare_overall(study)
    assert baselines(study) == {"Tuned": "Plain"}
    assert {v.label: gain.mean for v, gain in overall.gains.items()} == {"Tuned": pytest.approx(0.3)}
    assert list(draw_sensitivities(study, Options())) == []


def test_a_label_never_pools_two_settings_on_one_task(made_up):
    made_up.add([1], expectile=0.6, label="VI").add([2], expectile=0.8, label="VI")
    made_up.add([3]).add([4], algorithm="sac", label="TD3")
    expected = {"VI expectile=0.6": [1], "VI expectile=0.8": [2], "TD3 (unlabelled)": [3], "TD3": [4]}
    assert scores(made_up.study()) == {"walker-walk": expected}


def test_a_labelled_setting_stays_on_its_grid(made_up):
    made_up.add([1], label="Plain").add([2], expectile=0.6).add([9], expectile=0.7, label="Tuned")
    study = made_up.add([3], expectile=0.8).study()
    (record,) = overestimation_table(study).records
    assert (record["best_expectile"], record["best_gain"], record["baseline"]) == (0.7, 8, "Plain")
    (picture,) = draw_sensitivities(study, Options())
    assert picture.figure.axes[0].containers[0][0].get_ydata().tolist() == [2, 9, 3]
    assert [text.get_text() for text in picture.figure.legends[0].get_texts()] == [
        "Plain (n=1)",
        "VI-TD3 (n=1)",
    ]


def test_a_settings_seeds_in_another_sweep_take_its_label(make_up):
    sweeps = [make_up("a").add([1]).sweep, make_up("b").add([2], first_seed=1, label="Plain").sweep]
    assert scores(plan_study(read_sources(sweeps))) == {"walker-walk": {"Plain": [1, 2]}}


def test_a_label_may_name_the_baseline(made_up):
    made_up.add([1]).add([2], gamma=0.9, label="Short, sighted")
    assert baselines(made_up.study("label=Short, sighted")) == {"TD3": "Short, sighted"}


def test_a_users_own_expectile_is_not_the_papers(made_up):
    made_up.add([1], algorithm="td7", own={"operator": "m:O", "expectile": 0.5})
    made_up.add([2], algorithm="td7", own={"operator": "m:O", "expectile": 0.9})
    study = made_up.study("expectile=0.5")
    assert overestimation_table(study).records == []
    assert "Huber" not in str(cautions(study, None, made_up.sources()))


def test_outside_results_are_marked_and_compared_on_the_steps_that_both_have(made_up, written):
    made_up.add([np.arange(0, 101, 10), np.arange(0, 101, 10) + 2])
    sources = read_sources([made_up.sweep], written(THEIRS + "Their SAC,fish-swim,0,20,1\n"))
    study = plan_study(sources)
    assert scores(study) == {"walker-walk": {"TD3": [60, 62], "Their SAC [outside]": [61.5, 63.5]}}
    (record,) = verdict_table(study).records
    assert (record["setting"], record["baseline"], record["gain"]) == ("Their SAC [outside]", "TD3", 1.5)
    assert len(study.counted) == 2
    notes = " ".join(cautions(study, None, sources))
    assert "walker-walk over steps 20 to 100" in notes
    assert "none of ours: fish-swim" in notes
    assert baselines(plan_study(sources, ["label=Their SAC"])) == {"TD3": "Their SAC [outside]"}


@pytest.mark.parametrize(("steps", "at_step"), [((5, 15), None), ((0, 20), 100)])
def test_outside_results_with_no_step_to_compare_at_change_no_number(made_up, written, steps, at_step):
    made_up.add([np.arange(11)])
    theirs = HEADER + "".join(f"T,walker-walk,0,{step},7\n" for step in steps)
    sources = read_sources([made_up.sweep], written(theirs))
    study = plan_study(sources, at_step=at_step)
    assert scores(study) == {"walker-walk": {"TD3": [8]}}
    assert "Drawn but not compared" in str(cautions(study, None, sources))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + THEIRS.replace("\n", "\r\n"),
        THEIRS.replace(",", ";") + ";;;;\n\n",
        THEIRS.replace(",", "\t").replace("label", "Label "),
        THEIRS.replace("\n", ",extra\n").replace("walker-walk", "dm_control/walker-walk-v0"),
        HEADER + "".join(reversed(THEIRS.splitlines(keepends=True)[1:])).replace(",100,", ",1.00E+02,"),
    ],
)
def test_a_file_saved_by_a_spreadsheet_reads_the_same(written, text):
    ((key, seeds),) = read_outside(written(text)).items()
    assert key == ("Their SAC", "walker-walk")
    assert [seed.values[:, 0].tolist() for seed in seeds] == [
        [step + seed + 0.5 for step in range(0, 121, 20)] for seed in (1, 3)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (THEIRS.replace(",", ";").replace(".", ","), "line 2: `return` is '1,5', but must be a number"),
        (HEADER + "A,walker-walk,0,50.000,1", "line 2: `step` is '50.000'"),
        (HEADER + "\nA,walker-walk,0,5,", "line 3: `return` is empty"),
        (HEADER + "A,walker-walk,0,5,nan", "`return` is 'nan'"),
        (HEADER + "A,walker-walk,0,5,1\nA,walker-walk,0.0,5,2", "line 3: `step` is '5', which this label"),
        (HEADER + "A,walker-walk,0,5,1\nA,walker-walk,1,6,2", "share no step after 0"),
        (THEIRS.replace("return", "reward"), "`return` is missing"),
        (THEIRS.encode("utf-16"), "Save it again as CSV UTF-8"),
        (THEIRS.replace("walker-walk", "walker_walk"), "It has walker_walk; the sweep has walker-walk"),
        (HEADER, "no rows"),
        ("", "is not a table"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(made_up, written, text, message):
    with pytest.raises(UserError, match=message):
        plan_study(read_sources([made_up.add([1]).sweep], written(text)))
