"""A report of twelve tasks, as Chromium shows it on a laptop, on a phone, on paper and inside MLflow."""

import numpy as np
import pytest
from stored import store_launch

from viac_ray.report.build import build_report
from viac_ray.report.compare.sources import read_sources
from viac_ray.report.files import write_report
from viac_ray.report.options import Options
from viac_ray.report.tables.overestimation import PAPER_TABLE
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.spec.grid import expand

A4_PIXELS = 703  # This is the width of A4 within the page's margins.
# It finds each element that sticks out of the window, or that hides some of its content.
CUT_OFF = """() => [...document.querySelectorAll("html, body, body *")].filter(each => {
    const box = each.getBoundingClientRect();
    const hides = each.scrollWidth > each.clientWidth + 1 && each.clientWidth > 0;
    const clips = getComputedStyle(each).overflowY !== "visible";
    const scrolls = clips && each.scrollHeight > each.clientHeight + 1;
    return box.left < -1 || box.right > document.documentElement.clientWidth + 1 || hides || scrolls;
}).map(each => `${each.tagName} ${each.id} ${each.textContent.slice(0, 30)}`)"""


def store_grid(storage):
    """The paper's twelve tasks with nine expectiles, and one seed that has failed with a long message."""
    expectiles = [0.5, 0.53, 0.55, 0.59, 0.6, 0.7, 0.75, 0.8, 0.9]
    grid = {
        "env": list(PAPER_TABLE),
        "expectile": expectiles,
        "seeds": 3,
        "steps": "3M",
        "eval_every": "250k",
    }
    runs, random = expand(grid), np.random.default_rng(0)
    sweep = store_launch(storage, runs)
    for run in runs:
        top = 700 - 3000 * (run.settings["expectile"] - 0.72) ** 2 + random.normal(0, 60)
        metrics = {
            step: {
                "eval/return_mean": top * (1 - np.exp(-step / 8e5)) + random.normal(0, 15),
                "bias/mean": 90 * (run.settings["expectile"] - 0.55) + random.normal(),
            }
            for step in range(0, 3_000_001, 250_000)
        }
        rows = [{"step": step, "time": 0, "metrics": own} for step, own in metrics.items()]
        failed = run is runs[-1]
        end = {"step": 3_000_000 - failed, "updates": 0, "state": {"name": "", "crc32": 0}, "replay": None}
        ending = (
            {"state": "failed", "error": "No such file: " + "/long" * 40} if failed else {"state": "finished"}
        )
        RunWriter(sweep.run(run)).record(rows, attempt=1, checkpoints=[end], **ending)
    return sweep


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report, and its page."""
    folder = tmp_path_factory.mktemp("report")
    built = build_report(read_sources([store_grid(folder / "storage")]), Options())
    return built, write_report(built, folder / "report")


@pytest.mark.parametrize(
    ("width", "media"),
    [(1280, "screen"), (1220, "screen"), (870, "screen"), (390, "screen"), (A4_PIXELS, "print")],
)
def test_nothing_is_cut_off(page, report, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto(report[1].as_uri())
    assert page.evaluate(CUT_OFF) == []
    for table, rows in {"verdict": 12, "table1": 12, "paper": 12, "final": 108, "gaps": 1}.items():
        assert page.locator(f"#{table} tbody tr:visible").count() == rows
    assert page.locator("td:visible").count() == page.locator("td").count()
    # A figure's text is 10 points at 150 dots an inch, and shrinks with the figure.
    pixels = page.evaluate("[...document.images].map(each => 10 / 72 * 150 * each.width / each.naturalWidth)")
    assert len(pixels) == len(report[0].figures) == 6
    assert min(pixels) > 8


def test_no_figure_draws_past_its_edges(report):
    for figure in [*report[0].figures.values(), *report[0].figures_for_phones().values()]:
        drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) > -0.01


def test_in_mlflows_frame_sections_can_be_reached_and_no_link_is_dead(page, report):
    # This is how MLflow shows an HTML artifact.
    page.evaluate(
        """html => document.write(`<iframe sandbox="allow-scripts" width=900 height=600
            src="${URL.createObjectURL(new Blob([html], {type: "text/html"}))}"></iframe>`)""",
        report[1].read_text(),
    )
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Final results").click()
    assert (
        abs(frame.locator("h2", has_text="Final results").evaluate("h => h.getBoundingClientRect().top")) < 2
    )
    assert frame.locator("a:not(nav a)").count() == 0
    assert frame.get_by_text("figures/return.pdf").is_visible()
