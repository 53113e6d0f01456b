"""A search's report. Only the confirmation's fresh seeds, and its own interval, enter the verdict."""

import pytest

from viac_ray import Sweep
from viac_ray.errors import UserError
from viac_ray.report.build import build_report
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.files import write_report
from viac_ray.report.options import Options
from viac_ray.sweep.plan.plan import read_launch


def parts(report):
    return {part.name: part for section in report.sections.values() for part in section}


def test_the_verdict_and_the_figures_keep_the_race_apart_from_the_fresh_seeds(lucky_search, tmp_path):
    sources = lucky_search().sources()
    report, [seen] = build_report(sources, Options()), sources.races[0].decisions.looks
    [record] = parts(report)["verdict"].records
    assert (record["winner_return"], record["baseline_return"], record["gain"]) == (102, 52, 50)
    assert (record["gain_low"], record["gain_high"], record["verdict"]) == (seen.low, seen.high, "A gain.")
    assert f"+50.0, 95% interval {seen.low:+.1f} to {seen.high:+.1f}" in report.headline
    assert "Candidates: 3, of which 2 cut." in report.scope and not report.cautions

    def ends(name):
        return sorted(line.get_xydata()[-1].tolist() for line in report.figures[name].axes[0].lines)

    assert ends("race") == [[10, 600.5], [10, 700.5], [100, 800.5]]
    assert ends("return") == [[100, 52], [100, 102]]
    [bar] = report.figures["gain"].axes[0].collections[0].get_segments()
    assert bar[:, 1] == pytest.approx([seen.low, seen.high])
    drawn = report.figures["score_by_expectile"].axes[0].collections
    assert {(0.6, 600.5), (0.7, 700.5), (0.8, 800.5)} < {
        tuple(xy) for each in drawn for xy in each.get_offsets()
    }
    assert [(row["state"], row["step"]) for row in parts(report)["ranking"].records] == [
        ("winner", 100),
        ("cut", 10),
        ("cut", 10),
    ]

    assert "expectile: 0.8" in write_report(report, tmp_path / "out").read_text()
    again = read_launch(tmp_path / "out/sweeps/winner.yaml").runs[0]
    assert again.settings == sources.races[0].fresh_runs()[0][0].settings


@pytest.mark.parametrize(
    ("turns", "words"), [(0, "3 candidates to race"), (1, "leads at step 20"), (2, "now faces")]
)
def test_an_unfinished_search_claims_no_gain(lucky_search, turns, words):
    report = build_report(lucky_search(turns, action_repeat=2).sources(), Options())
    [record] = parts(report)["verdict"].records
    assert words in report.headline
    assert "gain" not in record and record["verdict"] == "Not decided yet."


@pytest.mark.parametrize(("per_task", "words"), [(True, "Of 2 races: not tested"), (False, "2 tasks: ")])
def test_several_tasks_race_apart_or_together(lucky_search, per_task, words):
    changes = {"env": ["hopper-hop", "walker-run"], "search": {"per_task": per_task, "confirm_seeds": 0}}
    report = build_report(lucky_search(**changes).sources(), Options())
    assert report.headline.startswith(words) and "gain" not in report.figures
    assert [axis.get_title() for axis in report.figures["race"].axes] == changes["env"]
    assert {row["verdict"] for row in parts(report)["verdict"].records} == {"Not tested on fresh seeds."}


def test_a_gain_that_tuning_may_explain_is_not_credited_to_the_operator(lucky_search):
    report = build_report(
        lucky_search(expectile=0.8, gamma=[0.9, 0.95], precision=["tf32", "float32"]).sources(), Options()
    )
    assert report.cautions[0].startswith("The baseline was not tuned in `gamma`, `precision`, so")
    assert parts(report)["verdict"].records[0]["baseline"] == "td3 gamma=0.99 precision=float32"
    ticks = report.figures["score_by_precision"].axes[0].get_xticklabels()
    assert [each.get_text() for each in ticks] == ["tf32", "float32"]


def test_a_cut_run_has_no_final_value_and_holds_no_other_back(lucky_search):
    finals = Sweep.open("grid", storage=str(lucky_search(label="Ours").sweep.storage)).finals()
    assert finals[finals.state == "cut"]["return"].isna().tolist() == [True] * 4
    won = finals[finals.expectile == 0.8]
    assert set(won.step) == {100}
    assert won.groupby("fresh_seed")["return"].mean().to_dict() == {False: 800.5, True: 102}


def test_what_would_bypass_the_confirmation_is_refused(lucky_search, make_up):
    search = lucky_search()
    with pytest.raises(UserError, match="Report it alone"):
        read_sources([make_up("plain").add([1]).sweep, search.sweep])
    for options in (Options(at_step=10), Options(baseline=("expectile=0.6",))):
        with pytest.raises(UserError, match="its own baseline"):
            build_report(search.sources(), options)
