"""Recording a function once and replaying it, and the guard that checks the recording."""

import gc
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from viac_ray.errors import one_line

Function = Callable[[], None]
Recorder = Callable[[Function], Function]
GUARD_REPLAYS = 3


class ReplayMismatch(RuntimeError):
    """A recording does not do what the function does."""


def record_cuda_graph(function: Function) -> Function:
    # torch asks for a warm-up on a side stream, so that lazy set-up is not captured.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # Destroying an abandoned graph during a capture would invalidate it.
    try:
        # Ray's threads may call CUDA meanwhile, which the default mode takes for an error.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ReplayMismatch(
            f"the update cannot be captured ({one_line(error)}); try `viac doctor`"
        ) from error
    return graph.replay


def capture(function: Function, state: Mapping[str, Tensor], record: Recorder) -> Function:
    """A checked recording of `function`, which changes only `state` (`[run, ...]`). Leaves that as it was."""
    before = _copy(state)

    def rewind() -> None:
        for name, tensor in state.items():
            tensor.copy_(before[name])

    def outcome(run_once: Function) -> dict[str, Tensor]:
        rewind()
        for _ in range(GUARD_REPLAYS):
            run_once()
        return _copy(state)

    try:
        eager = outcome(function)
        replay = record(function)
        replayed = outcome(replay)
    finally:
        rewind()
    for name in state:
        if _differs(before[name], eager[name], replayed[name]):
            raise ReplayMismatch(
                f"replaying the recorded update changed `{name}` differently from running it. "
                "Does an operator keep a changing value outside its state?"
            )
    return replay


def _copy(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in state.items()}


def _differs(before: Tensor, eager: Tensor, replayed: Tensor) -> bool:
    """Judges each run's error against the change that it should have made, which is far below its weights."""
    if not eager.is_floating_point():
        return not torch.equal(eager, replayed)
    before, eager, replayed = (each.reshape(len(each), -1).double() for each in (before, eager, replayed))
    allowed = 1e-3 * (eager - before).norm(dim=1) + 1e-7 * eager.norm(dim=1)
    return bool((allowed.isfinite() & ~((replayed - eager).norm(dim=1) <= allowed)).any())
