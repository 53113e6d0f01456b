"""The RLModule: a pack's networks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from viac_ray.agents.build import build_agent
from viac_ray.agents.means import Means
from viac_ray.agents.networks.optim import Adam
from viac_ray.errors import UserError
from viac_ray.rllib.refusals import refuses
from viac_ray.runs import Run


@refuses("forward_train", "The agent computes its own losses. Call `forward_inference` for actions.")
@refuses(
    "get_inference_action_dist_cls get_exploration_action_dist_cls get_train_action_dist_cls",
    "The module returns `actions`, and not the inputs of a distribution.",
)
@refuses("compile", "Training is already recorded and replayed, without `torch.compile`.")
class PackModule(TorchRLModule):
    """Maps flat observations, `[batch, obs]` or `[run, batch, obs]`, to actions in the environment's units.

    Actions are `[run, batch, action]`, except that a lone run answers `[batch, obs]` with `[batch, action]`.
    """

    observation_space: Any
    action_space: Any
    model_config: Any

    def setup(self) -> None:
        """Builds `self.agent`. Training and evaluation use it directly, and not the forward methods."""
        runs = [Run(**run) for run in self.model_config["runs"]]
        low, high = (tuple(each.ravel().tolist()) for each in (self.action_space.low, self.action_space.high))
        # A checkpoint that was written on a GPU must also open on a machine that has none.
        device = self.model_config["device"] if torch.cuda.is_available() else "cpu"
        self.agent = build_agent(runs, flatdim(self.observation_space), low, high, device)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        """A module that is loaded on its own is built on the CPU."""
        args, kwargs = super().get_ctor_args_and_kwargs()
        return args, kwargs | {"model_config": self.model_config | {"device": "cpu"}}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """A copy of the weights: all of the agent but its optimisers, diagnostics and count of updates."""
        return copy_out(self._weights())

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Loads weights from a module with the same networks and action bounds. Training keeps its place."""
        weights = self._weights()
        training_state = self.state_dict().keys() - weights.keys()  # Checkpoints of 0.2.0 include it.
        for bound in ("agent.policy.low", "agent.policy.high"):
            if bound in state and not np.array_equal(state[bound], weights[bound].cpu()):
                raise UserError("These weights are for other action bounds, or another number of runs.")
        copy_in(weights, {name: array for name, array in state.items() if name not in training_state})

    def tensors_of(self, kind: type[torch.nn.Module]) -> dict[str, Tensor]:
        """The entries of `state_dict()` that belong to submodules of this kind."""
        owners = tuple(f"{name}." for name, module in self.named_modules() if isinstance(module, kind))
        return {name: tensor for name, tensor in self.state_dict().items() if name.startswith(owners)}

    def _weights(self) -> dict[str, Tensor]:
        # The count of updates decides when the next one is due, so another run's would skip or add some.
        others = {*self.tensors_of(Adam), *self.tensors_of(Means), "agent.updates"}
        return {name: tensor for name, tensor in self.state_dict().items() if name not in others}

    def forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Calling the module is the same as `forward_inference`."""
        return self.forward_inference(batch, **kwargs)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=False)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=True)

    @torch.no_grad()
    def _act(self, given: Any, explore: bool) -> dict[str, Tensor]:
        agent, runs = self.agent, len(self.agent.runs)
        obs = torch.as_tensor(given, dtype=torch.float32, device=agent.updates.device)
        if obs.dim() not in (2, 3) or obs.shape[-1] != agent.shape.obs_size:
            raise ValueError(f"`obs` must be [batch, {agent.shape.obs_size}], but is {list(obs.shape)}")
        each = agent.policy.normalizer(obs.expand(runs, -1, -1))
        if explore:
            action = agent.explore(each, torch.randn(*each.shape[:2], agent.shape.action_size).to(obs))
        else:
            action = agent.policy(each)
        return {Columns.ACTIONS: action[0] if runs == 1 and obs.dim() == 2 else action}


def copy_out(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Arrays that later training does not change."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def copy_in(tensors: Mapping[str, Tensor], arrays: Mapping[str, Any]) -> None:
    """Fills all of the tensors or none. It works in place, since recorded graphs hold their addresses."""
    check_shapes(tensors, arrays)
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(np.array(arrays[name])))


def check_shapes(own: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Raises unless both have the same names and shapes. RLlib would skip the names that differ."""
    for name in sorted({*own, *given}):
        ours, theirs = (list(each[name].shape) if name in each else "absent" for each in (own, given))
        if ours != theirs:
            raise UserError(
                f"These weights are for other networks: `{name}` is {theirs} in them, and {ours} here. "
                "The algorithm, operator, environment, layer sizes and number of runs must agree."
            )
