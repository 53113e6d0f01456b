"""The guard, and the tape that stands in for a CUDA graph, must catch what would break on a GPU."""

import itertools

import pytest
import torch
from packs import assert_same_state, make_pack

from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Replay
from viac_ray.training.capture.cuda_graph import record_cuda_graph
from viac_ray.training.capture.guard import ReplayMismatch, capture
from viac_ray.training.capture.tape import TapeRecorder

RECORDERS = pytest.mark.parametrize(
    ("device", "record"),
    [("cpu", TapeRecorder()), pytest.param("cuda", record_cuda_graph, marks=pytest.mark.gpu)],
)


@RECORDERS
def test_capture_leaves_the_state_untouched_and_the_replay_works(device, record):
    x = torch.ones(2, 3, device=device)
    replay = capture(lambda: x.copy_(x * 2 + 1), {"x": x}, record)
    assert x.unique().tolist() == [1]
    replay()
    replay()
    assert x.unique().tolist() == [7]


@RECORDERS
def test_a_baked_in_python_value_is_caught_even_beside_a_diverged_run(device, record):
    x, counter = torch.tensor([[100.0], [torch.nan]], device=device), itertools.count(1000)
    with pytest.raises(ReplayMismatch, match="`x`"):
        capture(lambda: x.add_(next(counter) % 7 * 1e-3), {"x": x}, record)
    assert x[0].item() == 100


@pytest.mark.parametrize(
    ("unsafe", "named"),
    [
        (lambda x: x.add_(x.sum().item()), "on the host"),
        (lambda x: x.add_(1) if x.sum() > 0 else None, "on the host"),
        (lambda x: x.add_(x[x > 0].sum()), "depends on the data"),
        (lambda x: x.add_(torch.randn(2, 1)), "global generator"),
        (lambda x: x.add_(torch.tensor([1.0])), "from the host"),
    ],
)
def test_what_a_graph_cannot_hold_is_named(unsafe, named):
    x = torch.ones(2, 1)
    with pytest.raises(ReplayMismatch, match=named):
        capture(lambda: unsafe(x), {"x": x}, TapeRecorder())


@pytest.mark.parametrize("product", [torch.prod, lambda x: x.prod(1), lambda x: x.cumprod(1)])
def test_a_gradient_that_reads_on_the_host_only_while_no_tape_watches_is_named(product):
    x = torch.full((2, 3), 0.5, requires_grad=True)

    def gradient():
        return torch.autograd.grad(product(x).sum(), x)

    with torch.profiler.profile() as unwatched:
        gradient()
    assert {"aten::item", "aten::nonzero"} & {event.name for event in unwatched.events()}
    with pytest.raises(ReplayMismatch, match=r"the gradient of \w*prod.. cannot be captured"):
        TapeRecorder()(gradient)


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
def test_a_gpu_with_workers_follows_the_cpu_to_rounding(algorithm):
    runs, settings = [{"seed": 0}, {"seed": 1}], {"algorithm": algorithm, "operator": "expectile"}
    cpu, gpu = make_pack(*runs, **settings), make_pack(*runs, device="cuda", workers=2, **settings)
    for pack in (cpu, gpu):
        pack.advance(32)
    assert_same_state(cpu.snapshot(1), gpu.snapshot(1), tolerance=1e-4)
    gpu.close()


@pytest.mark.gpu
def test_on_a_gpu_only_acting_waits_for_the_device():
    pack = make_pack(device="cuda")
    pack.advance(30)
    torch.cuda.set_sync_debug_mode("error")
    try:
        pack.engine.update()
        pack.engine.store()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert int(pack.engine.agent.updates) == 11


@pytest.mark.gpu
def test_tf32_changes_the_rounding_only_when_asked_for():
    sizes = {"device": "cuda", "hidden_size": 256, "batch_size": 256}
    packs = [make_pack(**sizes), make_pack(precision="tf32", **sizes), make_pack(**sizes)]
    for pack in packs:
        pack.advance(22)
    plain, fast, plain_again = (pack.engine.state(0)["means.critic_loss_sum"] for pack in packs)
    assert plain == plain_again != fast
    assert fast == pytest.approx(plain, rel=1e-2)


@pytest.mark.gpu
def test_sampling_reaches_rows_beyond_32_bit_offsets():
    runs, steps = 40, 10**6
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    replay = Replay([0.99] * runs, steps, 24, 6, torch.device("cuda"))
    assert replay.rows.numel() > 2**31
    replay.rows[:] = torch.arange(runs, device="cuda")[:, None, None]
    replay.set_steps(steps)
    batch = replay.sample(Noise(range(runs), replay.clock), 256)
    assert [each.unique().tolist() for each in batch.next_obs] == [[run] for run in range(runs)]
