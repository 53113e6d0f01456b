"""TD7's settings and memory. They are apart from td7.py so that planning a sweep does not import torch."""

from viac_ray.agents.algorithms.td3_settings import DeterministicSettings
from viac_ray.settings import Networks, PositiveCount, Rate


class TD7Settings(DeterministicSettings):
    """TD7 updates in bursts, and copies to its target networks instead of averaging."""

    update_every: PositiveCount = 1000
    encoder_lr: Rate = 3e-4
    """The encoder's Adam learning rate."""
    target_update_every: PositiveCount = 250
    """Updates between copies to the target networks."""

    def networks(self) -> Networks:
        """Two encoders join the actor and the critics, and embeddings add two layers' worth to each."""
        return Networks(trained=3 + self.critics, square_layers=self.hidden_layers + 1)
