"""Value Improved Actor Critic experiments on RLlib, Ray Tune and MLflow. Start with `Sweep`."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from viac_ray.agents.agent import Agent, Phase
    from viac_ray.agents.networks.critics import Critics
    from viac_ray.agents.networks.layers import MLP
    from viac_ray.agents.networks.optim import Adam, Follower, frozen_copy
    from viac_ray.agents.networks.policies import Policy
    from viac_ray.agents.next_state import NextState, Samples
    from viac_ray.agents.operators.base import Operator
    from viac_ray.agents.replay import Batch
    from viac_ray.api import Sweep
    from viac_ray.cluster.local_ray import start_local_ray
    from viac_ray.errors import Interrupted, StorageError, UserError
    from viac_ray.playback.policy import load_policy
    from viac_ray.rllib.algorithms import TD3, TD7, VISAC, VITD3, VITD7, CustomAlgorithm
    from viac_ray.rllib.configs import (
        CustomAlgorithmConfig,
        TD3Config,
        TD7Config,
        VISACConfig,
        VITD3Config,
        VITD7Config,
    )
    from viac_ray.rllib.learner import PackLearner
    from viac_ray.rllib.module import PackModule
    from viac_ray.settings import AlgorithmSettings, OperatorSettings, PolyakSettings
    from viac_ray.storage.results import load_results
    from viac_ray.sweep.driver.display import Display
else:
    # A name is imported when it is first used, since RLlib takes seconds that `viac --help` should not pay.
    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_HOMES = {
    "api": "Sweep",
    "sweep.driver.display": "Display",
    "errors": "UserError StorageError Interrupted",
    "storage.results": "load_results",
    "playback.policy": "load_policy",
    "agents.operators.base": "Operator",
    "agents.agent": "Agent Phase",
    "agents.replay": "Batch",
    "agents.networks.critics": "Critics",
    "agents.networks.layers": "MLP",
    "agents.networks.policies": "Policy",
    "agents.next_state": "NextState Samples",
    "agents.networks.optim": "Adam Follower frozen_copy",
    "settings": "AlgorithmSettings OperatorSettings PolyakSettings",
    "rllib.algorithms": "TD3 VITD3 VISAC TD7 VITD7 CustomAlgorithm",
    "rllib.configs": "TD3Config VITD3Config VISACConfig TD7Config VITD7Config CustomAlgorithmConfig",
    "rllib.module": "PackModule",
    "rllib.learner": "PackLearner",
    "cluster.local_ray": "start_local_ray",
}
__all__ = [
    "MLP",
    "TD3",
    "TD7",
    "VISAC",
    "VITD3",
    "VITD7",
    "Adam",
    "Agent",
    "AlgorithmSettings",
    "Batch",
    "Critics",
    "CustomAlgorithm",
    "CustomAlgorithmConfig",
    "Display",
    "Follower",
    "Interrupted",
    "NextState",
    "Operator",
    "OperatorSettings",
    "PackLearner",
    "PackModule",
    "Phase",
    "Policy",
    "PolyakSettings",
    "Samples",
    "StorageError",
    "Sweep",
    "TD3Config",
    "TD7Config",
    "UserError",
    "VISACConfig",
    "VITD3Config",
    "VITD7Config",
    "frozen_copy",
    "load_policy",
    "load_results",
    "start_local_ray",
]


def __dir__() -> list[str]:
    return __all__
