"""One panel for each counterexample of Appendix A."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from viac_ray.tabular import counterexamples
from viac_ray.tabular.counterexamples import Counterexample
from viac_ray.tabular.evaluation import action_values, expected_return
from viac_ray.tabular.iteration import value_iteration
from viac_ray.tabular.operators import gumbel_muzero

# From Okabe and Ito's palette, which survives the common kinds of colour blindness.
BLUE, VERMILION = "#0072B2", "#D55E00"
ITERATIONS = 16


def draw_counterexamples() -> Figure:
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    a1, a2, a3, a6 = figure.subplots(2, 2).flat
    a1.set_title("A.1  Improvement is not enough")
    _stalled_return(a1, counterexamples.improvement_is_not_enough(), "inadequate operator")
    a2.set_title("A.2  Improvement without greedification")
    _misleading_values(a2, counterexamples.improvement_without_greedification())
    a3.set_title("A.3  Necessary is not sufficient")
    _oscillating_choice(a3, counterexamples.oscillation())
    a6.set_title("A.6  A decaying β stops short")
    _stalled_return(a6, counterexamples.decaying_beta(), "Gumbel MuZero, decaying β")
    for panel in (a1, a3, a6):
        panel.set_xlabel("Iteration")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _stalled_return(panel: Axes, example: Counterexample, label: str) -> None:
    sufficient = replace(example, operator=gumbel_muzero(0.5))
    for shown, name, colour, marker in (
        (sufficient, "Gumbel MuZero, constant β", BLUE, "s"),
        (example, label, VERMILION, "o"),
    ):
        returns = [expected_return(shown.mdp, policy) for policy in shown.policies(ITERATIONS)]
        panel.plot(returns, color=colour, marker=marker, markersize=3, label=name)
    panel.axhline(value_iteration(example.mdp)[0].max(), color="black", linestyle=":", label="optimum")
    panel.set_ylabel("Return")
    panel.legend(loc="lower right")


def _misleading_values(panel: Axes, example: Counterexample) -> None:
    mdp, actions = example.mdp, np.arange(example.mdp.actions)
    starting, optimal = action_values(mdp, example.policy)[0], value_iteration(mdp)[0]
    panel.bar(actions - 0.2, starting, 0.4, color=VERMILION, label=r"$Q^{\pi_0}$")
    panel.bar(actions + 0.2, optimal, 0.4, color=BLUE, label="$Q^*$")
    for bars in panel.containers:
        panel.bar_label(bars, padding=3)  # type: ignore[arg-type]
    panel.axhline(expected_return(mdp, example.policy), color="black", linestyle="--", label=r"$V^{\pi_0}$")
    panel.axhline(0, color="black", linewidth=0.5)
    panel.set_xticks(actions, [f"$a_{action + 1}$" for action in actions])
    panel.set(xlabel="First action", ylabel="Value")
    panel.margins(y=0.15)
    panel.legend(ncols=3, loc="upper left", columnspacing=1)


def _oscillating_choice(panel: Axes, example: Counterexample) -> None:
    policies = example.policies(ITERATIONS)
    q = np.array([action_values(example.mdp, policy)[0] for policy in policies[:-1]])
    iteration, chosen = np.arange(1, len(policies)), policies[1:, 0].argmax(axis=1)
    panel.plot(iteration, q[:, 0], color=VERMILION, label="$a_1$")
    panel.plot(iteration, q[:, 1], color=BLUE, linestyle="--", label="$a_2$")
    panel.plot(iteration, q[iteration - 1, chosen], "ko", markersize=3, label="action chosen")
    panel.set_ylabel("Value of the first action")
    panel.legend(loc="lower right", title=f"$a_3$ is worth {q[-1, 2]:g}", alignment="left")
