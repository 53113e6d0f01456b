"""The GPU baseline: plain TD3 or SAC, one run in one process, with CUDA graphs for updating and acting.

`python gpu_baseline.py td3|sac SECONDS [DEVICE]` warms up, prints `ready`, waits for a line, and prints
its steps a second. It shares no code with viac-ray. On a CPU it runs eagerly, to show that it works.
"""

import copy
import os
import sys
import time
import warnings
from collections.abc import Callable

os.environ.setdefault("MUJOCO_GL", "disable")

import gymnasium as gym
import numpy as np
import shimmy
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

OBS, ACTION, BATCH, WARM_UP, CAPACITY = 24, 6, 256, 500, 1_000_000


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, outputs)
    )


def graphed(function: Callable[[], object], device: str) -> Callable[[], object]:
    if device == "cpu":
        return function
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


class Learner:
    def __init__(self, soft: bool, device: str) -> None:
        self.soft = soft
        self.actor = mlp(OBS, ACTION * (1 + soft)).to(device)
        self.critics = nn.ModuleList(mlp(OBS + ACTION, 1) for _ in range(2)).to(device)
        self.target_actor, self.target_critics = copy.deepcopy(self.actor), copy.deepcopy(self.critics)
        self.log_alpha = torch.zeros((), device=device, requires_grad=True)
        groups = (self.actor.parameters(), self.critics.parameters(), [self.log_alpha])
        self.optimizers = [
            torch.optim.Adam(each, 3e-4, fused=True, capturable=device != "cpu") for each in groups
        ]
        self.replay = torch.zeros(CAPACITY, 2 * OBS + ACTION + 1, device=device)
        self.size = torch.ones((), device=device)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, head = self.actor(obs).chunk(2, -1)
        log_std, z = 3.5 * head.tanh() - 1.5, torch.randn_like(mean)
        action = (mean + log_std.exp() * z).tanh()
        return action, (-0.5 * z * z - 0.9189385 - log_std - (1 - action * action + 1e-6).log()).sum(
            -1, keepdim=True
        )

    @torch.no_grad()
    def act(self, obs: Tensor) -> Tensor:
        if self.soft:
            return self.sample(obs)[0]
        action = self.actor(obs).tanh()
        return (action + 0.1 * torch.randn_like(action)).clamp(-1, 1)

    def minimize(self, which: int, loss: Tensor) -> None:
        optimizer = self.optimizers[which]
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    def update(self, with_actor: bool) -> None:
        rows = self.replay[(torch.rand(BATCH, device=self.size.device) * self.size).long()]
        obs, action, reward, next_obs = rows.split([OBS, ACTION, 1, OBS], -1)
        with torch.no_grad():
            if self.soft:
                next_action, log_pi = self.sample(next_obs)
            else:
                noise = (0.2 * torch.randn_like(action)).clamp(-0.5, 0.5)
                next_action = (self.target_actor(next_obs).tanh() + noise).clamp(-1, 1)
            value = torch.minimum(*(q(torch.cat([next_obs, next_action], -1)) for q in self.target_critics))
            target = reward + 0.99 * (value - self.log_alpha.exp() * log_pi if self.soft else value)
        self.minimize(1, sum(mse_loss(q(rows[:, : OBS + ACTION]), target) for q in self.critics))
        if with_actor and not self.soft:
            self.minimize(0, -self.critics[0](torch.cat([obs, self.actor(obs).tanh()], -1)).mean())
            self.follow(self.target_actor, self.actor)
        for _ in range(2 * (with_actor and self.soft)):
            action, log_pi = self.sample(obs)
            value = torch.minimum(*(q(torch.cat([obs, action], -1)) for q in self.critics))
            self.minimize(0, (self.log_alpha.detach().exp() * log_pi - value).mean())
            with torch.no_grad():
                log_pi = self.sample(obs)[1]
            self.minimize(2, -(self.log_alpha.exp() * (log_pi - ACTION)).mean())
        if with_actor or self.soft:
            self.follow(self.target_critics, self.critics)

    @torch.no_grad()
    def follow(self, target: nn.Module, source: nn.Module) -> None:
        torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), 0.005)


def main(algorithm: str, seconds: float, device: str) -> None:
    torch.set_num_threads(1)
    gym.register_envs(shimmy)
    warnings.filterwarnings("ignore", module="dm_control")  # With NumPy 2.5 it would warn at each step.
    env = gym.wrappers.FlattenObservation(gym.make("dm_control/walker-walk-v0"))
    learner = Learner(algorithm == "sac", device)
    seen, chosen = torch.zeros(1, OBS, device=device), torch.zeros(1, ACTION, device=device)
    act = graphed(lambda: chosen.copy_(learner.act(seen)), device)
    updates = [graphed(lambda actor=actor: learner.update(actor), device) for actor in (False, True)]
    obs, step, started = env.reset(seed=0)[0], 0, float("inf")
    while time.perf_counter() - started < seconds:
        seen.copy_(torch.from_numpy(obs))
        act()
        action = chosen.cpu().numpy()[0]
        next_obs, reward, _, truncated, _ = env.step(action)
        learner.replay[step % CAPACITY] = torch.from_numpy(np.hstack([obs, action, reward, next_obs]))
        obs, step = env.reset()[0] if truncated else next_obs, step + 1
        learner.size.fill_(min(step, CAPACITY))
        if step == WARM_UP:
            print("ready", flush=True)
            input()
            started = time.perf_counter()
        if step > WARM_UP:
            updates[step % 2]()
    print((step - WARM_UP) / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else "cuda")
