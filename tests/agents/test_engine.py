"""What the engine does when a recording, or memory, fails."""

import errno
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from packs import assert_same_state, make_pack, results

from viac_ray.agents.operators.base import Operator
from viac_ray.cluster.hardware import this_machine
from viac_ray.training.capture.guard import ReplayMismatch
from viac_ray.training.capture.tape import TapeRecorder
from viac_ray.training.engine import is_out_of_memory
from viac_ray.training.rehearsal import rehearse


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_preflights_rehearsal_records_both_phases_of_an_update(device):
    engine = rehearse(device)
    assert {phase.actor for phase in engine._graphs} == {False, True} and not engine.notes


def test_a_driver_that_is_too_old_leaves_the_cpus_usable(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", Mock(side_effect=RuntimeError("too old")))
    assert this_machine().gpus == 0


def cannot_record(function):
    function()
    raise AttributeError("torch has changed")


def replays_twice(function):
    replay = TapeRecorder()(function)
    return lambda: (replay(), replay())


def replay_raises(function):
    return lambda: (function(), 1 / 0)


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(cannot_record, "torch has changed"), (replays_twice, "differently"), (replay_raises, "ZeroDivision")],
)
def test_a_cpu_whose_tape_fails_trains_eagerly_with_the_same_numbers_and_says_so(broken, cause, caplog):
    healthy, failing = make_pack(operator="expectile_value"), make_pack(operator="expectile_value")
    failing.advance(21)  # The first phase of the update is on a sound tape by now, and the second is not.
    failing.engine.record = broken
    for pack in (healthy, failing):
        pack.advance(40)
    assert results(failing) == results(healthy)
    assert_same_state(failing.snapshot(0), healthy.snapshot(0))
    assert healthy.engine.notes == []
    assert failing.engine.notes == caplog.messages
    assert [cause in note for note in failing.engine.notes] == [True]


def test_where_a_recording_is_needed_its_failure_is_an_error():
    pack = make_pack()
    pack.engine.record, pack.engine.must_record = replays_twice, True
    with pytest.raises(ReplayMismatch):
        pack.advance(22)


def test_a_fault_of_the_update_itself_is_raised_and_not_blamed_on_the_tape(monkeypatch):
    monkeypatch.setattr(Operator, "critic_loss", lambda *_: 1 / 0)
    pack = make_pack()
    with pytest.raises(ZeroDivisionError):
        pack.advance(22)
    assert pack.engine.notes == []


def test_running_out_of_memory_while_recording_is_raised():
    pack = make_pack()
    pack.engine.record = lambda _: torch.empty(2**58)
    with pytest.raises(RuntimeError) as raised:
        pack.advance(1)
    assert is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2**58),
        lambda: np.empty(2**58),
        lambda: bytearray(2**60),
        pytest.param(lambda: torch.empty(2**40, device="cuda"), marks=pytest.mark.gpu),
    ],
)
def test_a_failed_allocation_is_recognised_also_as_a_cause(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as raised:
        allocate()
    assert is_out_of_memory(raised.value)
    for link in ("__cause__", "__context__"):
        outer = ValueError("no")
        setattr(outer, link, raised.value)
        assert is_out_of_memory(outer)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), True),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("the robot is out of memory"), False),
    ],
)
def test_other_errors_are_told_apart_even_in_a_cycle_of_causes(error, expected):
    error.__cause__ = error
    assert is_out_of_memory(error) == expected
