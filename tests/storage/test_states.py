"""What a run's commits say of its state and its attempts."""

from dataclasses import replace

import pytest
from stored import row, snapshot, store_launch, store_progress

from viac_ray.storage.files import numbered
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.spec.grid import expand

[RUN] = expand({"env": "toy", "steps": 13})


def as_format_1(writer):
    record = {name: value for name, value in vars(writer.commit).items() if name != "finished_at"}
    writer.run.commits.write_record(numbered(writer.number), record)
    return RunWriter(writer.run)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("rows", [[], [row(20)]])
@pytest.mark.parametrize("state", ["running", "stopped", "failed", "diverged"])
def test_a_run_stays_finished_at_its_budget_whatever_becomes_of_an_extension(tmp_path, state, rows, released):
    sweep = store_launch(tmp_path, [RUN])
    writer = RunWriter(sweep.run(RUN))
    writer.record([row(10)], snapshot(13), state="finished", attempt=1)
    writer = as_format_1(writer) if released else writer
    writer.record(state="running")
    writer.record(rows, state=state, error="later")
    first, extended = sweep.standings([RUN, replace(RUN, steps=50)])
    assert (first.state, first.commit.error, first.commit.latest_return) == ("finished", None, 10 / 3)
    assert (extended.state, extended.commit.error) == (state.replace("running", "stopped"), "later")


@pytest.mark.parametrize(("last_row_step", "state"), [(13, "finished"), (10, "failed")])
def test_a_checkpoint_at_the_budget_is_finished_once_it_has_taken_its_row(tmp_path, last_row_step, state):
    sweep = store_launch(tmp_path, [RUN])
    end = replace(snapshot(13), last_row_step=last_row_step)
    RunWriter(sweep.run(RUN)).record([row(last_row_step)], end, state="failed", attempt=2)
    assert sweep.standings([RUN])[0].state == state


def test_a_run_that_fell_back_from_its_last_checkpoint_must_finish_again(tmp_path):
    sweep = store_launch(tmp_path, [RUN])
    store_progress(sweep, RUN, [5], state="running")
    writer = store_progress(sweep, RUN, [13])
    writer.record(state="pending", checkpoints=writer.commit.checkpoints[1:])
    writer.record(snapshot=snapshot(13), state="stopped")  # The step's updates are still to come.
    assert sweep.standings([RUN])[0].state == "stopped"


@pytest.mark.parametrize(
    ("state", "error", "attempt"),
    [
        ("stopped", None, 1),
        ("finished", None, 1),
        ("running", None, 2),
        ("failed", "x", 2),
        ("pending", "x", 2),
    ],
)
def test_only_going_on_after_a_failure_or_a_loss_is_another_attempt(tmp_path, state, error, attempt):
    sweep = store_launch(tmp_path, [RUN])
    assert sweep.run(RUN).latest().next_attempt == 1
    assert store_progress(sweep, RUN, [5], state=state, error=error).commit.next_attempt == attempt
