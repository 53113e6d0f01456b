"""Explicit value improvement by the best of N sampled actions: the paper's Algorithm 3."""

from torch import Tensor

from viac_ray.agents.algorithms.td3 import SmoothedNextState
from viac_ray.agents.next_state import NextState
from viac_ray.agents.operators.base import Operator
from viac_ray.settings import BestOfNSettings


class BestOfN(Operator):
    """Bootstraps from the best of `samples` actions, as the target critics rank them."""

    Settings = BestOfNSettings
    logs = ("target_gap",)

    def bootstrap(self, next_state: NextState) -> Tensor:
        candidates = next_state.sample(self.settings.samples, stream="candidates")
        q = next_state.q(candidates.action)
        value, best = q.max(1)
        if isinstance(next_state, SmoothedNextState):
            # As the authors' script does, the winner is smoothed again before it is valued.
            winner = candidates.action.take_along_dim(best[:, None, :, None], dim=1)[:, 0]
            value = next_state.q(next_state.smooth(winner))[:, 0]
        self.log("target_gap", value - q.mean(1))
        return value + candidates.bonus.mean(1)
