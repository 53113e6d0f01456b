"""Value Improved Actor Critic experiments on RLlib, Ray Tune and MLflow."""

from importlib import import_module
from typing import Any

# Imported on first use: RLlib takes seconds, which `viac --help` and reading results should not pay.
_EXPORTS = {
    "rllib.algorithms": ("TD3", "VITD3", "VISAC", "TD7", "VITD7"),
    "rllib.configs": ("TD3Config", "VITD3Config", "VISACConfig", "TD7Config", "VITD7Config"),
    "rllib.module": ("PackModule",),
    "rllib.learner": ("PackLearner",),
    "cluster.local_ray": ("start_local_ray",),
    "agents.operators.base": ("Operator",),
    "agents.next_state": ("NextState",),
    "agents.networks.optim": ("Adam",),
    "settings": ("OperatorSettings",),
    "storage.results": ("load_results",),
    "playback.policy": ("load_policy",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
