"""The Learner: a pack's optimisers, replay and update."""

from typing import Any

import torch
from ray.rllib.core import COMPONENT_OPTIMIZER, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from viac_ray import ray_internals
from viac_ray.agents.networks.optim import Adam
from viac_ray.rllib.module import copy_in, copy_out
from viac_ray.rllib.refusals import refuses
from viac_ray.training.engine import Engine


@refuses("add_module remove_module", "There is one module. To train several runs, use `config.pack()`.")
@refuses(
    "update update_from_batch update_from_episodes before_gradient_based_update after_gradient_based_update",
    "The Learner samples its own replay, in step with the environments: call the Algorithm's `train()`.",
)
@refuses(
    "compute_loss compute_losses compute_loss_for_module", "To change a loss, write a `viac_ray.Operator`."
)
@refuses(
    "compute_gradients postprocess_gradients postprocess_gradients_for_module apply_gradients "
    "configure_optimizers configure_optimizers_for_module register_optimizer get_optimizer "
    "get_optimizers_for_module filter_param_dict_for_optimizer",
    "The agent has its own optimisers, whose state is in `get_state()`. Set `actor_lr` and `critic_lr`.",
)
class PackLearner(TorchLearner):
    """Holds the module and its `engine`, which has the replay and makes the updates.

    Its state is the weights and the optimisers' moments. The replay is in the Algorithm's state.
    """

    _networks: Any

    def build(self) -> None:
        """Builds the module and the engine, and none of RLlib's connectors or optimisers."""
        ray_internals.build_only_the_module(self)
        self._networks = self.module[DEFAULT_MODULE_ID]
        self.engine = Engine(self._networks.agent)

    @property
    def device(self) -> torch.device:
        """Where the networks and the replay are."""
        return self.engine.device

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """RLlib's usual state, with the agent's optimisers under `optimizer`."""
        state = super().get_state(*args, **kwargs)
        if COMPONENT_OPTIMIZER in state:
            state[COMPONENT_OPTIMIZER] = copy_out(self._networks.tensors_of(Adam))
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Loads any part of what `get_state` gives."""
        super().set_state({name: part for name, part in state.items() if name != COMPONENT_OPTIMIZER})
        if moments := state.get(COMPONENT_OPTIMIZER):
            copy_in(self._networks.tensors_of(Adam), moments)
