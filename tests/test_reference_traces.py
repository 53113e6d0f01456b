"""Replays updates recorded from the paper authors' implementation through the real update code."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from viac_ray.agents.build import build_agent
from viac_ray.agents.networks.embedding import Embedding
from viac_ray.agents.replay import Batch
from viac_ray.runs import Run, resolve

FOLDER = Path(os.environ.get("VIAC_TRACES", Path(__file__).parents[2] / "shared" / "reference"))
TRACES = sorted(FOLDER.glob("*.npz"))
UPDATES = 6
TOLERANCE = 1e-4

pytestmark = pytest.mark.skipif(not TRACES, reason="no reference traces: set VIAC_TRACES")


class RecordedNoise:
    def __init__(self, trace, agent):
        self.trace, self.updates = trace, agent.updates

    def normal_for_actions(self, name, *shape):
        return self.trace[f"noise/{int(self.updates)}/{name}"].clone().view(1, *shape)


def load_layer(layer, trace, sources, reverse_parts=False):
    """`sources` are stacked as copies or heads. The trace's TD7 lists a layer's input parts backwards."""
    weight, bias = (torch.cat([trace[f"init/{s}/{kind}"] for s in sources]) for kind in ("weight", "bias"))
    parts = layer.weights[::-1] if reverse_parts else layer.weights
    for ours, theirs in zip(parts, weight.split([part.shape[-1] for part in parts], dim=1), strict=True):
        ours.data[0] = theirs
    layer.bias.data[0, :, 0] = bias


def load_mlp(mlp, trace, nets, heads=("out",), reverse_parts=False):
    for layer, names in zip(mlp.layers, (["0"], ["1"], heads), strict=True):
        load_layer(layer, trace, [f"{net}/{name}" for net in nets for name in names], reverse_parts)


def load_weights(agent, trace, algorithm):
    td7, twins = algorithm == "td7", ["critic1", "critic2"]
    heads = ["mean", "log_std"] if algorithm == "sac" else ["out"]
    load_mlp(agent.policy.actor, trace, ["actor"], heads, reverse_parts=td7)
    load_mlp(agent.critics.q, trace, twins, reverse_parts=td7)
    if td7:
        load_layer(agent.policy.embed, trace, ["actor/embed"])
        load_layer(agent.critics.embed, trace, [f"{twin}/embed" for twin in twins])
        for encoder in (agent.encoder, agent.policy.encoder):
            load_mlp(encoder.state, trace, ["state_encoder"])
            load_mlp(encoder.action, trace, ["action_encoder"])
    agent.target_critics.load_state_dict(agent.critics.state_dict())
    if algorithm != "sac":
        agent.target_policy.load_state_dict(agent.policy.state_dict())


def largest_errors(path, device="cpu", **changes):
    algorithm, operator = path.stem.split("_", 1)
    trace = {key: torch.tensor(value, device=device) for key, value in np.load(path).items()}
    given = {"env": "trace", "algorithm": algorithm, "operator": operator, "hidden_size": 32}
    settings, _ = resolve(given | {"samples": 8, "target_update_every": 2} | changes)
    low, high = (tuple(trace[f"action_{bound}"].tolist()) for bound in ("low", "high"))
    agent = build_agent([Run(settings, 0)], trace["data/obs"].shape[1], low, high, device)
    load_weights(agent, trace, algorithm)
    agent.noise = RecordedNoise(trace, agent)
    seen = {"q": [], "target_q": [], "action": [], "alpha": [], "y": []}
    real_targets = agent.targets

    def watched_targets(batch):
        seen["y"].append(real_targets(batch)[0])
        return seen["y"][-1][None]

    def rows(key):
        step = {name: trace[f"data/{name}"][trace[key].long()][None].float() for name in Batch._fields[:5]}
        return Batch(
            **step, discount=settings["gamma"] * (1 - step["terminated"]), successor=step["next_obs"]
        )

    @torch.no_grad()
    def probe():
        batch = rows("probe_rows")
        seen["q"].append(agent.q(batch.obs)(batch.action)[0])
        seen["action"].append(agent.policy(batch.obs)[0])
        if algorithm != "td7":
            seen["target_q"].append(agent.target_critics.at(batch.obs)(batch.action)[0])
        if algorithm == "sac":
            seen["alpha"].append(agent.alpha[0, 0])

    agent.targets = watched_targets
    probe()
    for update in range(1, UPDATES + 1):
        agent.update(rows(f"batch_rows/{update}"), agent.phase(update))
        probe()
    expected = {key.removeprefix("expect/"): value for key, value in trace.items() if "expect/" in key}
    return {name: float((torch.stack(seen[name]) - value).abs().max()) for name, value in expected.items()}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_updates_match_the_authors_implementation(path, device):
    errors = largest_errors(path, device)
    assert {"q", "action"} <= set(errors)
    assert max(errors.values()) < TOLERANCE, errors


@pytest.mark.parametrize("path", [p for p in TRACES if p.stem.startswith("td7")], ids=lambda p: p.stem)
def test_td7_also_matches_with_the_factored_embeddings_of_wider_networks(path, monkeypatch):
    monkeypatch.setattr(Embedding, "_factors_save_work", lambda *_: True)
    assert max(largest_errors(path).values()) < TOLERANCE


@pytest.mark.parametrize("path", [p for p in TRACES if p.stem.endswith("_expectile")], ids=lambda p: p.stem)
def test_a_wrong_expectile_is_noticed(path):
    assert max(largest_errors(path, expectile=0.7).values()) > TOLERANCE
