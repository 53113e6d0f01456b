"""Recording a function as a CUDA graph, which a GPU replays in one launch."""

import gc

import torch

from viac_ray.agents.torch_private import clear_cublas_workspaces
from viac_ray.errors import one_line
from viac_ray.training.capture.guard import Function, ReplayMismatch


def record_cuda_graph(function: Function) -> Function:
    """Runs `function` once, and returns a function that replays its kernels on the same memory."""
    # Torch asks for a warm-up on a side stream, so that lazy set-up is not captured.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # Destroying an abandoned graph during a capture would invalidate it.
    # The graph must own its cuBLAS workspace: a shared one is freed with any graph of the same stream.
    clear_cublas_workspaces()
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
        clear_cublas_workspaces()
    return graph.replay
