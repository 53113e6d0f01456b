"""The paper's Figure 8, and below it the return that the acting policy really gets."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from viac_ray.tabular.convergence import FIXED_POLICY_BETA, ITERATIONS, Comparison, beta_name


def draw_convergence(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True, sharey=True)
    columns = {
        "Policy improvement alone": ("policy β", comparison.by_policy_beta),
        f"With value improvement (policy β = {FIXED_POLICY_BETA})": ("value β", comparison.by_value_beta),
    }
    for (top, bottom), (title, (varied, variants)) in zip(axes.T, columns.items(), strict=True):
        colours = colormaps["viridis"](np.linspace(0.9, 0, len(variants)))
        for (beta, curves), colour in zip(variants.items(), colours, strict=True):
            top.plot(curves.estimate, color=colour, label=beta_name(beta))
            bottom.plot(curves.acting, color=colour)
        for panel in (top, bottom):
            panel.axhline(curves.optimum, color="black", linestyle=":", linewidth=1, label="optimum")
        top.set_title(title)
        top.legend(title=varied, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.06), columnspacing=1)
        bottom.set_xlabel("Iteration (log scale)")
    # The variants differ by an order of magnitude, and iteration 0 has to be on the axis too.
    axes[0, 0].set_xscale("symlog", linthresh=1, linscale=0.3)
    ticks = [0, 1, 2, 5, 10, 20, 50, ITERATIONS]
    axes[0, 0].set_xticks(ticks, map(str, ticks))
    axes[0, 0].set_xlim(0, ITERATIONS)
    axes[0, 0].set_ylabel("Start-state value (estimate)")
    axes[1, 0].set_ylabel("Acting policy's exact return")
    return figure
