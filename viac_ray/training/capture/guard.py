"""Recording a function once and replaying it, and the guard that checks the recording."""

import gc
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from viac_ray.errors import one_line

Function = Callable[[], object]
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
    # The graph must own its cuBLAS workspace: a shared one is freed with any graph of the same stream.
    torch._C._cuda_clearCublasWorkspaces()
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
    finally:
        torch._C._cuda_clearCublasWorkspaces()
    return graph.replay


def capture(function: Function, state: Mapping[str, Tensor], record: Recorder) -> Function:
    """A checked recording of `function`, which changes only `state` (`[run, ...]`). Leaves that as it was."""
    before = _copy(state)

    def rewind() -> None:
        for name, tensor in state.items():
            tensor.copy_(before[name])

    def run_from_before(run_once: Function) -> None:
        rewind()
        for _ in range(GUARD_REPLAYS):
            run_once()

    try:
        function()  # Lazy set-up must not be recorded.
        replay = record(function)
        run_from_before(function)
        eager = _copy(state)  # Only now, so that it takes the memory that running has freed.
        run_from_before(replay)
        for name, replayed in state.items():
            if _differs(before[name], eager[name], replayed):
                raise ReplayMismatch(
                    f"replaying the recorded update changed `{name}` differently from running it. "
                    "Does an operator keep a changing value outside its state?"
                )
    finally:
        rewind()
    return replay


def _copy(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in state.items()}


def _differs(before: Tensor, eager: Tensor, replayed: Tensor) -> bool:
    """Judges each run's error against the change that it should have made, which is far below its weights."""
    if not eager.is_floating_point():
        return not torch.equal(eager, replayed)
    allowed = 1e-3 * _lengths(eager - before) + 1e-7 * _lengths(eager)
    return bool((allowed.isfinite() & ~(_lengths(replayed - eager) <= allowed)).any())


def _lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x.reshape(len(x), -1), dim=1, dtype=torch.float64)
