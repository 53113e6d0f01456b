"""How runs are packed on hardware, and what happens when their trial is lost."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stored import snapshot, store_launch, store_progress

from viac_ray.cluster.hardware import Node
from viac_ray.errors import StorageError, UserError
from viac_ray.settings import Resources
from viac_ray.storage.run_writer import RunWriter
from viac_ray.sweep.driver.queue import Queue
from viac_ray.sweep.plan.footprint import Footprint
from viac_ray.sweep.plan.packing import Waiting, form_packs, share_of
from viac_ray.sweep.plan.plan import make_plan
from viac_ray.sweep.spec.grid import expand
from viac_ray.sweep.trial.messages import Failure, Kind
from viac_ray.sweep.trial.trainables import failure_of
from viac_ray.training.capture.guard import ReplayMismatch

GIB = 2**30
LAPTOP = Node(cpus=8, memory=16 * GIB)
H100 = Node(cpus=16, memory=128 * GIB, gpus=1, gpu_memory=80 * GIB)


def packs(nodes, learner=GIB // 4, resources=None, **grid):
    chosen = Resources(**resources or {})
    waiting = [Waiting(run) for run in expand({"env": "x", "expectile": [0.5, 0.75]} | grid)]
    return form_packs(waiting, share_of(nodes, chosen), chosen, lambda _: Footprint(learner, GIB // 64, 0))


def shapes(placed):
    return [(len(pack.members), pack.cpus, pack.gpus) for pack in placed]


def test_auto_on_cpus_is_one_run_on_each_core():
    assert shapes(packs([LAPTOP], seeds=2)) == [(1, 1, 0)] * 4


def test_auto_puts_a_whole_grid_on_one_gpu_and_spreads_it_over_several():
    assert shapes(packs([H100], seeds=40)) == [(80, 16, 1)]
    assert shapes(packs([replace(H100, gpus=4)], seeds=40)) == [(20, 4, 1)] * 4


def test_packs_shrink_to_the_gpus_memory_and_to_a_fraction_of_it():
    assert shapes(packs([H100], learner=2 * GIB, seeds=40)) == [(26, 16, 1), (27, 16, 1), (27, 16, 1)]
    assert shapes(packs([H100], resources={"gpus_per_trial": 0.5}, seeds=10)) == [(10, 8, 0.5)] * 2


def test_what_cannot_fit_is_refused():
    with pytest.raises(UserError, match="GPU memory"):
        packs([H100], learner=100 * GIB)
    with pytest.raises(UserError, match="gpus_per_trial"):
        packs([LAPTOP], resources={"gpus_per_trial": 1})


@given(gpus=st.integers(1, 8), seeds=st.integers(1, 100), envs=st.integers(1, 4), learner=st.integers(1, 40))
def test_every_run_is_packed_once_with_its_like_and_no_gpu_idles(gpus, seeds, envs, learner):
    placed = packs([replace(H100, gpus=gpus)], learner * GIB // 4, seeds=seeds, env=list("abcd"[:envs]))
    ids = [member.run.id for pack in placed for member in pack.members]
    assert len(ids) == len(set(ids)) == 2 * seeds * envs
    assert len(placed) >= min(gpus, len(ids))
    for pack in placed:
        assert len({member.run.settings["env"] for member in pack.members}) == 1
        assert pack.gpu_memory <= H100.gpu_memory and pack.memory <= H100.memory / gpus


@pytest.fixture
def queue_of(tmp_path):
    def make(seeds, node):
        sweep = store_launch(tmp_path, expand({"env": "toys:Reach-v0", "seeds": seeds}))
        plan = make_plan(sweep, sweep.last_launch())
        return sweep, Queue(plan, plan.waiting, 1, lambda: [node], lambda *_: [])

    return make


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        ReplayMismatch("the update cannot be captured (AcceleratorError: CUDA error: out of memory)"),
    ],
)
def test_a_pack_that_runs_out_of_memory_is_retried_as_two(queue_of, error):
    _, queue = queue_of(7, H100)
    queue.give_back(queue.take(), failure_of(error), stopping=False)
    assert [len(queue.take().members), len(queue.take().members), queue.take()] == [3, 4, None]


def test_only_attempts_without_progress_count_against_the_limit(queue_of):
    sweep, queue = queue_of(1, LAPTOP)
    (run,) = sweep.last_launch().runs
    for attempt in range(1, 12):
        pack = queue.take()
        if attempt in (3, 7):
            store_progress(sweep, run, [attempt], state="running", launch=1)
        queue.give_back(pack, failure_of(KeyError("x")), stopping=False)
    assert queue.take() is None
    commit = sweep.run(run).latest()
    assert (commit.state, commit.error, commit.step) == ("failed", "KeyError: 'x'", 7)


def test_a_nodes_fault_uses_up_no_retry_and_halves_no_pack(queue_of):
    sweep, queue = queue_of(4, H100)
    for _ in range(6):
        queue.give_back(queue.take(), Failure(Kind.NODE, "its disk is full"), stopping=False)
    assert {each.commit.error for each in sweep.standings(sweep.last_launch().runs)} == {"its disk is full"}
    assert [member.fruitless for member in queue.take().members] == [0] * 4


def test_a_run_that_failed_on_a_bad_node_is_tried_again(queue_of):
    sweep, queue = queue_of(1, LAPTOP)
    (run,) = sweep.last_launch().runs
    pack = queue.take()
    store_progress(sweep, run, [1], state="failed", launch=1)
    queue.give_back(pack, Failure(Kind.NODE, "its disk is full"), stopping=False)
    commit = sweep.run(run).latest()
    assert (commit.state, commit.attempt, queue.take().members[0].run) == ("pending", 1, run)


def test_a_trials_storage_error_stops_the_sweep(queue_of):
    _, queue = queue_of(1, LAPTOP)
    with pytest.raises(StorageError, match="No space"):
        queue.give_back(queue.take(), failure_of(StorageError("Cannot write x: No space")), stopping=False)


def test_runs_checkpointed_before_and_after_a_row_or_not_at_all_do_not_share_a_pack(tmp_path):
    runs = expand({"env": "toys:Reach-v0", "seeds": 4})
    sweep = store_launch(tmp_path, runs)
    for run, last_row_step in zip(runs, (-1, 0, 0), strict=False):
        RunWriter(sweep.run(run)).record(snapshot=replace(snapshot(0), last_row_step=last_row_step))
    plan = make_plan(sweep, sweep.last_launch())
    queue = Queue(plan, plan.waiting, 1, lambda: [H100], lambda *_: [])
    assert [[member.run.seed for member in pack.members] for pack in iter(queue.take, None)] == [
        [0],
        [1, 2],
        [3],
    ]


def test_an_update_that_cannot_be_captured_is_not_retried(queue_of):
    sweep, queue = queue_of(5, H100)
    queue.give_back(queue.take(), failure_of(ReplayMismatch("no")), stopping=False)
    assert queue.take() is None
    assert {each.state for each in sweep.standings(sweep.last_launch().runs)} == {"failed"}


def test_words_in_a_users_message_decide_nothing(queue_of):
    _, queue = queue_of(4, H100)
    queue.give_back(queue.take(), failure_of(ValueError("StorageError: out of memory")), stopping=False)
    assert len(queue.take().members) == 4
