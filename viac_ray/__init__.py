"""Value Improved Actor Critic experiments on RLlib, Ray Tune and MLflow. Start with `Sweep`."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from viac_ray.agents.networks.optim import Adam
    from viac_ray.agents.next_state import NextState
    from viac_ray.agents.operators.base import Operator
    from viac_ray.api import Sweep
    from viac_ray.cluster.local_ray import start_local_ray
    from viac_ray.errors import Interrupted, StorageError, UserError
    from viac_ray.playback.policy import load_policy
    from viac_ray.rllib.algorithms import TD3, TD7, VISAC, VITD3, VITD7
    from viac_ray.rllib.configs import TD3Config, TD7Config, VISACConfig, VITD3Config, VITD7Config
    from viac_ray.rllib.learner import PackLearner
    from viac_ray.rllib.module import PackModule
    from viac_ray.settings import OperatorSettings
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
    "agents.next_state": "NextState",
    "agents.networks.optim": "Adam",
    "settings": "OperatorSettings",
    "rllib.algorithms": "TD3 VITD3 VISAC TD7 VITD7",
    "rllib.configs": "TD3Config VITD3Config VISACConfig TD7Config VITD7Config",
    "rllib.module": "PackModule",
    "rllib.learner": "PackLearner",
    "cluster.local_ray": "start_local_ray",
}
__all__ = [
    "TD3",
    "TD7",
    "VISAC",
    "VITD3",
    "VITD7",
    "Adam",
    "Display",
    "Interrupted",
    "NextState",
    "Operator",
    "OperatorSettings",
    "PackLearner",
    "PackModule",
    "StorageError",
    "Sweep",
    "TD3Config",
    "TD7Config",
    "UserError",
    "VISACConfig",
    "VITD3Config",
    "VITD7Config",
    "load_policy",
    "load_results",
    "start_local_ray",
]


def __dir__() -> list[str]:
    return __all__
