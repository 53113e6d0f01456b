"""The RLModule: a pack's networks."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from viac_ray.agents.build import build_agent
from viac_ray.runs import Run


class PackModule(TorchRLModule):
    """Maps flat observations, `[batch, obs]` or `[run, batch, obs]`, to actions in the environment's units.

    Actions are `[run, batch, action]`, except that a lone run answers `[batch, obs]` with `[batch, action]`.
    """

    observation_space: Any
    action_space: Any
    model_config: Any

    def setup(self) -> None:
        runs = [Run(**run) for run in self.model_config["runs"]]
        low, high = tuple(self.action_space.low.tolist()), tuple(self.action_space.high.tolist())
        self.agent = build_agent(
            runs, self.observation_space.shape[0], low, high, self.model_config["device"]
        )

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        args, kwargs = super().get_ctor_args_and_kwargs()
        return args, kwargs | {"model_config": self.model_config | {"device": "cpu"}}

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
        each = obs.expand(runs, -1, -1)
        if explore:
            action = agent.explore(each, torch.randn(*each.shape[:2], agent.shape.action_size).to(obs))
        else:
            action = agent.policy(each)
        return {Columns.ACTIONS: action[0] if runs == 1 and obs.dim() == 2 else action}
