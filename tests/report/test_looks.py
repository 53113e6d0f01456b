"""The size, fonts, colours and order of figures, as a paper needs them."""

import io

import matplotlib
import pytest
from command import viac
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread

from viac_ray import Sweep
from viac_ray.errors import UserError


@pytest.fixture
def sweep(made_up):
    for env in ("hopper-hop", "walker-run"):
        made_up.add([1, 2], env=env).add([3, 4], env=env, expectile=0.75, label="Ours")
    return Sweep.open("grid", storage=str(made_up.sweep.storage))


def test_python_gets_the_figures_as_it_asked_for_them(sweep):
    before = matplotlib.rcParams.copy()
    report = sweep.report(
        style={"font.family": "serif", "font.size": 7, "text.color": "navy"},
        width=3.25,
        height=3.5,
        columns=1,
        order=["Ours", "walker-run"],
        colors={"Ours": "#123456"},
        captions=False,
    )
    assert list(report.figures) == ["return", "aggregates", "profiles"]
    for figure in report.figures.values():
        assert isinstance(figure, Figure)
        assert figure.get_size_inches().tolist() == [3.25, 3.5]
        assert not any(legend.get_title().get_text() for legend in figure.legends)
    figure = report.figures["return"]
    first, second = figure.axes
    assert (first.get_title(), first.get_position().y0 > second.get_position().y1) == ("walker-run", True)
    assert (first.title.get_fontfamily(), first.title.get_fontsize()) == (["serif"], 7)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Ours (n=2)", "TD3 (n=2)"]
    assert [to_hex(line.get_color()) for line in first.lines] == ["#123456", "#000080"]
    assert "one standard error" in report.sections["Curves"][0].caption

    first.set_title("Walker")
    figure.savefig(saved := io.BytesIO(), format="pdf")
    assert b"Serif" in saved.getvalue()
    assert b"Type3" not in saved.getvalue()
    assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_the_command_takes_a_style_file_and_outside_results(sweep, tmp_path):
    (tmp_path / "paper.mplstyle").write_text(
        "figure.figsize: 5, 3\naxes.prop_cycle: cycler(color=['FF0000'])"
    )
    (tmp_path / "theirs.csv").write_text(
        "label,env,seed,step,return\nT,hopper-hop,0,0,0\nT,hopper-hop,0,100,9"
    )
    options = ["--style", tmp_path / "paper.mplstyle", "--compare", tmp_path / "theirs.csv", "--no-captions"]
    printed = viac(
        "report", "grid", "--storage", sweep.storage, "--out", tmp_path, *options, "--color", "T=lime"
    )
    assert "Results marked [outside]" in printed
    image = imread(tmp_path / "figures/return.png")[..., :3]
    assert image.shape[:2] == (3 * 150, 5 * 150)
    assert {(1, 0, 0), (0, 1, 0)} < set(map(tuple, image.reshape(-1, 3).tolist()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": "ggplto"}, "Did you mean `ggplot`"),
        ({"style": {"font.szie": 7}}, "not a matplotlib style"),
        ({"order": "ours"}, "Did you mean `Ours`"),
        ({"colors": {"Ours": "bleu"}}, "is no colour"),
        ({"width": 640}, "from 1.5 to 30 inches"),
        ({"width": 1.5, "height": 1.5}, "do not fit in 1.5 by 1.5 inches"),
        ({"compare": "nowhere.csv"}, "Cannot read --compare nowhere.csv"),
    ],
)
def test_a_bad_option_is_explained_and_nothing_is_written(sweep, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        sweep.report(tmp_path / "report", **options)
    assert not (tmp_path / "report").exists()
