"""One operator that uses the whole interface rightly, and one for each usual mistake."""

import torch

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


class DrawsGlobally(Operator):
    def critic_loss(self, error):
        return error * error * torch.rand_like(error)


class KeepsAnAxis(Operator):
    def bootstrap(self, next_state):
        return next_state.values()


class TakesAName(Operator):
    logs = ("q_mean",)
