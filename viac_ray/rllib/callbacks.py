"""Which RLlib callbacks this data path can serve. It builds no episode objects and no env runners."""

from collections.abc import Iterable

from ray.rllib.callbacks.callbacks import RLlibCallback

from viac_ray.errors import UserError

HOOKS = (
    "on_algorithm_init",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_checkpoint_loaded",
)


def refuse_unsupported_hooks(callbacks: Iterable[RLlibCallback]) -> None:
    for callback in callbacks:
        for hook in vars(RLlibCallback):
            overridden = getattr(type(callback), hook, None) is not getattr(RLlibCallback, hook)
            if hook.startswith("on_") and hook not in HOOKS and overridden:
                raise UserError(f"{type(callback).__name__}.{hook} would never run. Use {', '.join(HOOKS)}.")
