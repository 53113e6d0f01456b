"""What each option costs a step on one core: python benchmarks/options.py [td3 | sac | td7]"""

import sys
import time
from statistics import median

import torch
from measure import UNEVALUATED, WALKER, show, show_machine

from viac_ray.agents.operators.expectile import Expectile, expectile_loss
from viac_ray.runs import Run, resolve
from viac_ray.sweep.plan.effort import flops_per_step
from viac_ray.training.pack import Pack

ROUNDS, STEPS = 30, 10
OPTIONS = {
    "the same again": {},
    "n_step: 3": {"n_step": 3},
    "n_step: 10": {"n_step": 10},
    "normalize_obs": {"normalize_obs": True},
    "a schedule": {"expectile": {"from": 0.5, "to": 0.8, "over": "1M"}},
    "layer_norm": {"layer_norm": True},
    "critics: 10": {"critics": 10},
    "critics: 10, target_critics: 10": {"critics": 10, "target_critics": 10},
    "a user's own expectile": {"operator": "__main__:Own"},
}


class Own(Expectile):
    def critic_loss(self, error: torch.Tensor) -> torch.Tensor:
        return expectile_loss(error, self.settings.expectile)


def with_a_full_replay(settings: dict) -> Pack:
    """A small replay would stay in the cache, which flatters `n_step`."""
    pack = Pack.of([Run(resolve(settings)[0], seed=0)])
    pack.advance(start := pack.settings.learning_starts)
    replay = pack.engine.replay
    replay.rows.view(-1, start, replay.rows.shape[-1])[1:] = replay.rows[0, :start]
    replay.set_steps(replay.capacity)
    pack.engine.updates = pack.step - start
    pack.advance(pack.step + 4)  # This makes the recordings.
    return pack


def seconds(pack: Pack) -> float:
    pack.advance(pack.step + 2)  # This brings its networks into the cache.
    started = time.process_time()
    pack.advance(pack.step + STEPS)
    return (time.process_time() - started) / STEPS


def main(algorithm: str = "td3") -> None:
    show_machine()
    common = WALKER | UNEVALUATED | {"algorithm": algorithm, "eval_every": 10**7, "update_every": 1}
    plain = with_a_full_replay(common)
    for name, option in OPTIONS.items():
        pack = with_a_full_replay(common | option)
        ratio = median(seconds(pack) / seconds(plain) for _ in range(ROUNDS))
        arithmetic = flops_per_step(pack.runs[0].settings) / flops_per_step(plain.runs[0].settings)
        show(name, f"{ratio:.3f}x the time, {arithmetic:.2f}x the products")
        assert not (pack.engine.notes or pack.endings)
        pack.close()
    step, started = seconds(plain), time.process_time()
    with plain.engine.arithmetic():
        plain.engine.agent.reset()
    show("a reset", f"as long as {(time.process_time() - started) / step:.1f} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
