"""A user's code goes on a tape only where that cannot change its numbers, however late."""

import sys

import pytest
import torch
from packs import assert_same_state, eager, make_pack

from viac_ray.runs import forget_users_code
from viac_ray.training.capture.purity import Witness

MODULE = """
import itertools, math, random, time
from random import Random
import numpy as np
import torch
from viac_ray import Operator

CALLS, SEEN, SCALE = 0, [], 2.0

def bump():
    global CALLS
    CALLS += 1
    return CALLS

@torch.no_grad()
def decorated():
    return bump()

class Hostile:
    __slots__ = ()
    def __getattr__(self, name):
        return self.missing

def remember(seen=[]):
    seen.append(0)
    return len(seen)

def counter():
    calls = 0
    def count():
        nonlocal calls
        calls += 1
        return calls
    return count

class Mine(Operator):
    shared = {{"calls": 0}}

    def setup(self):
        self.closure, self.ticks, self.random = {held}
        self.tensor, self.list = torch.zeros(()), []

    def critic_loss(self, error):
        return error * error * ({weight})
"""
NOTHING = "None, None, None"
LATE = 14  # This many calls are more than a recording and its guard make.


def trained(users_module, weight, held=NOTHING, prepare=lambda pack: pack):
    sys.modules.pop("mine", None)
    forget_users_code()
    users_module(MODULE.format(weight=weight, held=held))
    pack = prepare(make_pack(operator="mine:Mine", policy_delay=1, eval_episodes=0))
    pack.advance(22 + LATE)
    return pack


@pytest.mark.parametrize(
    ("weight", "held", "note"),
    [
        (f"1 + (bump() > {LATE})", NOTHING, "assigns to `CALLS`"),
        (f"1 + (decorated() > {LATE})", NOTHING, "assigns to `CALLS`"),
        ("1", "Hostile(), None, None", "RecursionError"),
        (f"1 + (remember() > {LATE})", NOTHING, "`seen` changes"),
        (f"SEEN.append(0) or 1 + (len(SEEN) > {LATE})", NOTHING, "`SEEN` changes"),
        (f"self.list.append(0) or 1 + (len(self.list) > {LATE})", NOTHING, "`list` changes"),
        (
            f"self.shared.update(calls=(n := self.shared['calls']) + 1) or 1 + (n > {LATE})",
            NOTHING,
            "`shared`",
        ),
        (f"1 + (self.closure() > {LATE})", "counter(), None, None", "assigns to `calls`"),
        (f"1 + (self.ticks.__next__() > {LATE})", "None, itertools.count(), None", "`ticks` is a count"),
        ("1 + (self.random.random() < 0.15)", "None, None, Random(0)", "`random` is a Random"),
        (f"1 + (self.updates.tolist()[0][0][0] > {LATE})", NOTHING, "uses `tolist`"),
        (f"1 + bool(np.asarray(self.updates) > {LATE})", NOTHING, "uses `asarray`"),
        (f"1 + bool(self.updates > {LATE})", NOTHING, "on the host"),
        ("1 + (time.time() < 0)", NOTHING, "uses `time`"),
        ("1 + (random.random() < 0)", NOTHING, "uses `random`"),
        ("print(end='') or 1", NOTHING, "uses `print`"),
        (f"1 + (self.tensor.add_(1) > {LATE})", NOTHING, None),
        ("SCALE * math.log(np.pi) * sum([each for each in (1, 2)])", NOTHING, None),
    ],
)
def test_a_tape_is_used_only_where_it_gives_the_eager_numbers(weight, held, note, users_module):
    ours, plain = trained(users_module, weight, held), trained(users_module, weight, held, eager)
    assert_same_state(ours.snapshot(0), plain.snapshot(0))
    assert [note in each for each in ours.engine.notes] == [True] * bool(note), ours.engine.notes
    assert bool(ours.engine._graphs) == (not note)


def test_a_change_from_outside_between_iterations_ends_the_tape(users_module):
    def changed_midway(pack):
        pack.advance(26)
        sys.modules["mine"].SCALE = 5.0
        return pack

    ours = trained(users_module, "SCALE", prepare=changed_midway)
    plain = trained(users_module, "SCALE", prepare=lambda pack: changed_midway(eager(pack)))
    assert_same_state(ours.snapshot(0), plain.snapshot(0))


def test_a_library_that_torch_imports_on_the_way_is_not_taken_for_the_users_code(users_module):
    users_module("import time\nSTARTED = time.time()\n")
    witness = Witness(torch.nn.Identity())
    assert witness.watch(lambda: __import__("mine")).STARTED and witness.doubt is None
