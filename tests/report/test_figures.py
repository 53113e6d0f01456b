import numpy as np
import pytest

from viac_ray.report.figures import canvas
from viac_ray.report.figures.curves import draw_curves
from viac_ray.report.figures.palette import MOST_LINES, sheets
from viac_ray.report.figures.sensitivity import draw_sensitivities
from viac_ray.report.options import Options


@pytest.fixture(autouse=True)
def in_our_style():
    with canvas.styled():
        yield


def curves(made_up, metric="eval/return_mean", **options):
    study = made_up.study()
    picture = draw_curves(study, sheets(study, Options())[0], metric, Options(**options), "")
    return picture and picture.figure


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_curve_is_the_mean_of_its_seeds_within_their_band(made_up):
    made_up.add([[0, 10, 20], [0, 30, 60]])
    figure = curves(made_up, band="2se")
    (axis,) = figure.axes
    assert axis.lines[0].get_xydata().tolist() == [[0, 0], [10, 20], [20, 40]]
    assert {(20, 0), (20, 80)} <= set(map(tuple, axis.collections[0].get_paths()[0].vertices.round(9)))
    assert (axis.get_xlabel(), axis.get_ylabel(), legend(figure)) == (
        "Environment steps",
        "Return",
        ["TD3 (n=2)"],
    )

    (axis,) = curves(made_up, x="gradient-steps", smooth=2).axes
    assert axis.lines[0].get_xydata().tolist() == [[0, 0], [20, 10], [40, 30]]
    assert axis.get_xlabel() == "Gradient steps"
    assert curves(made_up, "train/target_gap") is None


def test_a_curve_ends_with_its_slowest_seed_and_flags_a_diverged_one(made_up):
    made_up.add([[0, 3, 6, 9]]).add([[0, 3, 6]], state="stopped", first_seed=1)
    figure = curves(made_up.add([[0, 3]], state="diverged", first_seed=2))
    line, cross = figure.axes[0].lines
    assert line.get_xydata().tolist() == [[0, 0], [10, 3], [20, 5]]
    assert cross.get_xydata().tolist() == [[10, 3]]
    assert legend(figure) == ["TD3 (n=3)\N{DAGGER}"]


def test_one_huge_bias_does_not_flatten_the_rest(made_up):
    made_up.add([1], metrics={"bias/mean": [-2]}).add([1], expectile=0.6, metrics={"bias/mean": [5]})
    assert curves(made_up, "bias/mean").axes[0].get_yscale() == "linear"
    made_up.add([1], expectile=0.99, metrics={"bias/mean": [1e12]})
    assert curves(made_up, "bias/mean").axes[0].get_yscale() == "symlog"


def test_final_return_is_drawn_against_whichever_number_was_swept(made_up):
    made_up.add([4, 6])
    for samples in (64, 4, 16):
        made_up.add([samples - 1, samples + 1], operator="best_of_n", samples=samples)
    (figure,) = (picture.figure for picture in draw_sensitivities(made_up.study(), Options()))
    (axis,) = figure.axes
    line, _, (bars,) = axis.containers[0]
    assert line.get_xydata().tolist() == [[4, 4], [16, 16], [64, 64]]
    np.testing.assert_allclose(bars.get_segments()[0], [[4, 3], [4, 5]])
    assert list(axis.lines[0].get_ydata()) == [5, 5]
    assert (axis.get_xlabel(), legend(figure)) == ("samples", ["TD3 (n=2)", "VI-TD3 best_of_n (n=2)"])


def test_a_large_grid_is_split_so_that_every_line_can_be_told_apart(made_up):
    for algorithm, count in (("td3", 15), ("sac", 3)):
        for index in range(count):
            made_up.add([1], algorithm=algorithm, expectile=0.5 + index / 32)
    study = made_up.study()
    split = sheets(study, Options())
    assert {variant for sheet in split for variant in sheet} == set(study.variants)
    for sheet in split:
        assert len({repr(style) for style in sheet.values()}) == len(sheet) <= MOST_LINES
        assert [variant.settings["expectile"] for variant in sheet].count(0.5) == 1


def test_a_curve_that_cannot_be_drawn_is_named(made_up):
    made_up.add([1], metrics={"train/q_mean": [1]}).add([1], expectile=0.9, metrics={"train/q_mean": [1]})
    made_up.add([[0]], state="diverged", first_seed=1, expectile=0.9)
    footnote = " ".join(curves(made_up, "train/q_mean").legends[0].get_title().get_text().split())
    assert "never logged this: VI-TD3 expectile=0.9 on walker-walk." in footnote
