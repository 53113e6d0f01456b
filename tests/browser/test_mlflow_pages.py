"""Follows the link that `viac ui` prints, and counts what MLflow draws."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from stored import snapshot, store_launch
from sweeps import User, answers, free_port, wait_until

from viac_ray.report.publish import publish
from viac_ray.storage.logs import LogWriter
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.spec.grid import expand
from viac_ray.tracking.location import tracking_uri
from viac_ray.tracking.publisher import Publisher

TASKS = [
    f"{body}-{goal}"
    for body in ("dog", "humanoid", "quadruped", "walker")
    for goal in ("run", "stand", "walk")
]
EXPECTILES = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9]
MARKUP = "<img src=x onerror=alert(1)> **bold** [a](b)"
CARD, CURVE = "[data-testid=experiment-view-compare-runs-card]", ".scatterlayer path.js-line"
expect.set_options(timeout=120_000)


def train(sweep, run, steps=100, **commit):
    """Stores a noisy curve that rises with the expectile."""
    noise, top = np.random.default_rng(int(run.id, 16)), 1000 * run.settings["expectile"]
    rows = [
        {"step": step, "time": step, "metrics": {"eval/return_mean": top * step / 100 + noise.normal(0, 20)}}
        for step in range(0, steps + 1, 10)
    ]
    RunWriter(sweep.run(run)).record(rows, snapshot(steps), **{"state": "finished", "attempt": 1} | commit)


def grid(**settings):
    return expand({"env": "walker-run", "steps": 100, "eval_every": 10} | settings)


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    """By sweep, the link that `viac ui` prints. The small sweep is left for that command to publish."""
    with User(tmp_path_factory.mktemp("ui")) as user:
        small = store_launch(user.storage, runs := grid(expectile=[0.5, 0.75], seeds=6), "small")
        for run in runs:
            train(small, run)

        runs = grid(env=TASKS, expectile=EXPECTILES, seeds=2)
        large = store_launch(user.storage, runs, "large")
        for run in runs:
            train(large, run)

        runs = grid(expectile=0.75, seeds=5, env_config={"api_key": "hunter2-hunter2", "note": MARKUP})
        troubled = store_launch(user.storage, runs, "troubled")
        for run, state in zip(runs, ("finished", "stopped", "failed", "diverged"), strict=False):
            error = f"ValueError: {MARKUP}" if state in ("failed", "diverged") else None
            train(troubled, run, 100 if state == "finished" else 50, state=state, error=error)
        traceback = (
            f'Traceback:\n  File "task.py", line 7\n    login("hunter2-hunter2")\nValueError: {MARKUP}'
        )
        LogWriter(troubled.run(runs[2]).folder, 1).append(traceback)

        for sweep in (large, troubled):
            publisher = Publisher(sweep, tracking_uri(sweep.storage))
            publisher.publish()
            publish(publisher.experiment, report=False)
        ui = user.start("ui", "--port", port := free_port())
        wait_until(lambda: ui.poll() is not None or answers(f"http://127.0.0.1:{port}/health"))
        found = dict(re.findall(r"^(\w+): (http\S+)$", ui.output(), re.MULTILINE))
        assert set(found) == {"small", "large", "troubled"}, ui.output()
        yield found


def follow(page, link):
    """Unfolds the experiment's description, and goes where one of its links leads."""
    page.locator("[data-component-id$='metadata_editor.expand_button']").click()
    expect(anchor := page.get_by_role("link", name=link, exact=True)).to_be_in_viewport()
    address = anchor.evaluate("anchor => anchor.href")
    page.goto("about:blank")  # MLflow opens such a link in a new tab.
    page.goto(address)


def curves(chart):
    """The colour of each curve, once there are any. MLflow draws each one twice, for its smoothing."""
    chart.locator(CURVE).first.wait_for(state="attached")
    drawn = "all => all.map(each => [each.getAttribute('d'), each.style.stroke])"
    return list(dict(chart.locator(CURVE).evaluate_all(drawn)).values())


def expect_curves(chart, count, colours):
    wait_until(lambda: len(curves(chart)) >= count, 60)
    assert (len(curves(chart)), len(set(curves(chart)))) == (count, colours)


def test_a_small_sweep_opens_on_its_means_and_leads_to_every_run(page, links):
    page.goto(links["small"])
    first = page.locator(CARD).first
    expect_curves(first, 2, colours=2)
    expect(first.get_by_role("heading", name="return/walker-run")).to_be_in_viewport()
    expect(page.get_by_role("link", name="expectile=0.75 (mean of 6), VI-TD3")).to_be_in_viewport()
    expect(page.get_by_text("12 finished; 1,200 of 1,200 steps")).to_be_in_viewport()
    expect(page.get_by_text("Verdict: On walker-run at step 100, the best setting is")).to_be_attached()

    follow(page, "Every run")
    expect_curves(first, 12, colours=2)
    expect(first).to_contain_text("eval/return_mean")


def test_twelve_tasks_open_on_a_chart_each_with_all_nine_settings(page, links):
    page.goto(links["large"])
    seen = []
    for _ in TASKS:  # MLflow makes only the charts that are near the window.
        fresh = page.locator(CARD).filter(has_not_text=re.compile("|".join(seen) or "^$")).first
        seen.append(fresh.get_by_role("heading").inner_text())
        chart = page.locator(CARD, has_text=seen[-1])
        chart.evaluate("chart => chart.scrollIntoView()")
        expect_curves(chart, 9, colours=9)
        page.get_by_test_id("experiment-view-compare-runs-chart-area").evaluate("all => all.scrollBy(0, 400)")
    assert sorted(seen) == [f"return/{task}" for task in TASKS]


def test_states_can_be_told_apart_and_a_failure_shows_its_traceback_as_text(page, links):
    page.goto(links["troubled"])
    expect(page.get_by_role("link", name="(mean of 4, unfinished, 1 diverged)")).to_be_visible()
    follow(page, "Every run")
    for mark in ("seed=0,", "(stopped)", "(failed)", "(diverged)", "seed=4 (waiting)"):
        expect(page.get_by_role("link", name=mark)).to_be_visible()
    assert page.locator("main img[src=x]").count() == 0

    page.get_by_role("link", name="(failed)").click()
    traceback = page.locator("pre", has_text="Traceback")
    expect(traceback).to_contain_text(f'  File "task.py", line 7\n    login("***")\nValueError: {MARKUP}')
    assert "hunter2" not in page.content() and page.locator("img[src=x]").count() == 0


def test_the_report_shows_its_figures_and_only_links_that_work(page, links):
    page.goto(links["small"])
    follow(page, "Report")
    report = page.frame_locator("iframe")
    expect(report.get_by_text("Runs counted: 12 of 12")).to_be_visible()
    expect(report.locator("img").first).to_be_visible()
    expect(report.get_by_text("figures/return.pdf")).to_be_visible()
    assert report.locator("a:not(nav a)").count() == 0
    report.get_by_role("link", name="Final results").click()
    expect(report.get_by_role("heading", name="Final results")).to_be_in_viewport()
