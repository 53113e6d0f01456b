"""One operator that uses the whole interface rightly, and one for each usual mistake."""

import torch
from pydantic import model_validator
from torch.nn.functional import binary_cross_entropy

from viac_ray import Operator, OperatorSettings


class Sound(Operator):
    class Settings(OperatorSettings):
        optimism: float = 0.5

    def setup(self):
        self.spread = self.state(1, 1, initial=1.0)

    def bootstrap(self, next_state):
        values = next_state.values(3)
        self.spread.lerp_(values.std((1, 2), keepdim=True), 0.1)
        jitter = self.uniform("jitter", 1, 1) + self.normal("jitter", *values.shape[1:])
        return (values + self.settings.optimism * self.spread * jitter / self.updates).mean(1)


class CrossEntropy(Operator):
    def bootstrap(self, next_state):
        values = next_state.values(3)
        return values.mean(1) + values.tanh().prod(1)

    def critic_loss(self, error):
        return binary_cross_entropy(error.sigmoid(), torch.full_like(error, 0.5), reduction="none")


class Bolder(Operator):
    class Settings(OperatorSettings):
        expectile: float = 0.9
        floor: float = 0.5
        warm_up: int = 1e3
        weight: float = 1

        @model_validator(mode="after")
        def _is_above_the_floor(self):
            if self.expectile < self.floor:
                raise ValueError("`expectile` is below `floor`")
            return self


class MixesRuns(Operator):
    def critic_loss(self, error):
        return error * error / error.detach().abs().mean()


class CountsInPython(Operator):
    count = 0

    def critic_loss(self, error):
        self.count += 1
        return error * error * (2 if self.count > 10 else 1)


class ReadsTensors(Operator):
    def critic_loss(self, error):
        return error * error if self.updates[0] > 5 else error.abs()


class DifferentiatesAProduct(Operator):
    def critic_loss(self, error):
        return error * error * (1 + error * error).prod(1, keepdim=True)


class DrawsGlobally(Operator):
    def critic_loss(self, error):
        return error * error * torch.rand_like(error)


class KeepsAnAxis(Operator):
    def bootstrap(self, next_state):
        return next_state.values()


class ForgetsToTranspose(Operator):
    def setup(self):
        self.value = self.network("value", self.agent.shape.obs_size, 1)

    def bootstrap(self, next_state):
        return self.value(next_state.batch.next_obs.contiguous())[:, 0]


class StartsAtInfinity(Operator):
    def setup(self):
        self.largest = self.state(1, initial=-torch.inf)


class TakesAName(Operator):
    logs = ("q_mean",)


class BorrowsNames(Operator):
    """Its settings have the names of built-in operators' settings, and other types or meanings."""

    class Settings(OperatorSettings):
        samples: int | None = None
        target_samples: str | list[int] = "all"
