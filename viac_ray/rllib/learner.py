"""The Learner: a pack's optimisers, replay and update."""

from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from viac_ray.training.engine import Engine


class PackLearner(TorchLearner):
    _module: Any
    _device: Any

    def build(self) -> None:
        # RLlib's connectors and torch.optim are not used: the agent has its own optimisers.
        self._module = self._make_module()
        self.engine = Engine(self._module[DEFAULT_MODULE_ID].agent)
        self._device, self._is_built = self.engine.device, True

    def update(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("This Learner samples its own replay, in step with the environments: call train().")

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        raise TypeError("This Learner's losses are the agent's. To change one, write a viac_ray.Operator.")

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.engine.updates = int(self.engine.agent.updates[0])
