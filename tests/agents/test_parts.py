import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from viac_ray.agents.networks.embedding import Embedding
from viac_ray.agents.networks.layers import MLP, Factors, elu
from viac_ray.agents.networks.optim import Adam
from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Replay
from viac_ray.envs.seeds import stream_key


def noise_at(counter, seeds=(0, 1)):
    return Noise(seeds, torch.full((len(seeds), 1), counter))


def test_noise_is_standard_normal_and_independent_across_seed_stream_counter_and_place():
    draws = torch.cat([noise_at(counter).normal(name, 50_000) for counter in (1, 2) for name in "ab"]).numpy()
    assert all(stats.kstest(each, "norm").pvalue > 1e-3 for each in draws)
    correlations = np.corrcoef(np.concatenate([draws[:, 1:], draws[:1, :-1]]))
    assert np.abs(correlations - np.eye(9)).max() < 0.02
    over_time = np.array([noise_at(counter, [7]).normal("a", 1).item() for counter in range(2000)])
    assert stats.kstest(over_time, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(over_time[1:], over_time[:-1])[0, 1]) < 0.07


def test_noise_is_splitmix64_and_so_never_changes_between_releases():
    assert stream_key(0, "rows") == 3018493079907112218
    z = (stream_key(5, "a") + (9 * 2**32 + 2) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    top = ((z ^ z >> 31) >> 40) - 2**24 * (z >> 63)
    assert noise_at(9, [4, 5]).uniform("a", 3)[1, 2].item() == (top + 0.5) / 2**23


@pytest.mark.parametrize("limit", [1, 7, 64, 1000])
def test_rows_are_drawn_uniformly(limit):
    counts = np.bincount(
        noise_at(3).below("rows", torch.full((2, 1), limit), 50_000).flatten(), minlength=limit
    )
    assert len(counts) == limit
    assert limit == 1 or stats.chisquare(counts).pvalue > 1e-3


def test_layers_start_as_nn_linear_does():
    mlp = MLP(noise_at(0), "net", [90, 10], [400], 1, copies=2)
    first = torch.cat(mlp.layers[0].weights, dim=-1).detach()
    assert stats.kstest(first.flatten(), "uniform", args=(-0.1, 0.2)).pvalue > 1e-3
    assert 0.09 < mlp.layers[0].bias.abs().max() <= 0.1
    assert 0.045 < mlp.layers[1].weights[0].abs().max() <= 0.05
    assert not first[0, :400].equal(first[0, 400:])


def test_elu_is_torchs_in_value_and_gradient():
    x = torch.cat(
        [torch.linspace(-100, 100, 4001), torch.tensor([-1e-6, 1e-8, 1e-4, torch.nan])]
    ).requires_grad_()
    ours, theirs = elu(x), torch.nn.functional.elu(x)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-7, equal_nan=True)
    gradients = [torch.autograd.grad(each.sum(), x)[0][:-1] for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=0, atol=2e-7)


@pytest.mark.parametrize(("obs_size", "factored"), [(5, True), (13, True), (60, False)])
@pytest.mark.parametrize(("copies", "samples"), [(1, 1), (2, 1), (2, 3)])
def test_a_layer_on_an_embedding_has_the_plain_value_and_gradients(obs_size, factored, copies, samples):
    torch.manual_seed(0)
    embed = Embedding(noise_at(0), "embed", [obs_size, 2], 48, copies).double()
    layer = MLP(noise_at(0), "next", [3, 48], [], 7, copies).double()
    obs, action, other = (
        torch.randn(2, size, columns, dtype=torch.float64, requires_grad=True)
        for size, columns in ((obs_size, 64), (2, 64 * samples), (3, 64))
    )
    embedded = embed.given(obs)(action)
    assert isinstance(embedded, Factors) == factored
    ours = layer(other, embedded)

    x = torch.cat(embed.weights, 2) @ torch.cat([obs.repeat(1, 1, samples), action], 1) + embed.bias
    x = x.unflatten(1, (copies, 48))
    (on_other, on_x), bias = layer.layers[0].weights, layer.layers[0].bias
    plain = on_x.unflatten(1, (copies, 7)) @ (x / x.abs().mean(2, keepdim=True))
    plain = plain.flatten(1, 2) + on_other @ other.repeat(1, 1, samples) + bias

    leaves, upstream = [obs, action, *embed.parameters(), *layer.parameters()], torch.randn_like(plain)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, leaves, upstream)] for y in (ours, plain)))


def test_adam_is_torchs():
    torch.manual_seed(0)
    ours, theirs = torch.zeros(2, 5, requires_grad=True), torch.zeros(2, 5, requires_grad=True)
    adam, reference = Adam([ours], lr=0.1), torch.optim.Adam([theirs], lr=0.1)
    for target in torch.randn(20, 2, 5):
        adam.minimize((ours - target).square().mean(1))
        reference.zero_grad()
        (theirs - target).square().mean(1).sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


@given(capacity=st.integers(1, 9), steps=st.integers(1, 25))
def test_replay_samples_exactly_each_runs_own_latest_transitions(capacity, steps):
    replay = Replay([0.5, 0.5], capacity, 1, 1, torch.device("cpu"))
    for step in range(steps):
        replay.add(torch.tensor([[step], [step + 100.0]]) + torch.arange(5) / 8)
    batch = replay.sample(noise_at(steps), 400)
    kept = list(range(max(steps - capacity, 0), steps))
    assert [each.unique().tolist() for each in batch.obs] == [kept, [step + 100 for step in kept]]
    assert [(field.flatten() - batch.obs.flatten()).unique().item() * 8 for field in batch[:5]] == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert replay.read(0, replay.oldest, steps)[:, 0].tolist() == kept
