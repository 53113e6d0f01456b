"""A tiny training, which shows before a launch that a device can do all that a real one asks of it."""

from viac_ray.agents.build import build_agent
from viac_ray.runs import Run, resolve
from viac_ray.training.engine import Engine

_ROWS = 8


def rehearse(device: str) -> Engine:
    """Records and replays both phases of an update, which on a GPU takes cuBLAS and a CUDA graph."""
    settings, _ = resolve({"env": "", "algorithm": "sac", "hidden_size": 16, "buffer_size": _ROWS})
    engine = Engine(build_agent([Run(settings, 0), Run(settings, 1)], 3, (-1.0,), (1.0,), device))
    engine.replay.rows.fill_(0.5)
    engine.replay.set_steps(_ROWS)
    with engine.arithmetic():
        for _ in range(2):
            engine.update()
    if not engine.finite_runs().all():
        raise RuntimeError("a small update gave numbers that are not finite")
    return engine
