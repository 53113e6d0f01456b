# Figure 7 of Oren et al. (2025): the same gradient steps spent on replay, or on value improvement.
# The paper's: pairs with equal gradient steps, 10 seeds, and every default.
# Ours, as its text gives none: figure1's tasks, 3M steps, and the pairs. An update takes 1.5 optimiser
# steps, so a replay ratio of r matches 1.5 * (r - 1) steps of the operator.
# An override of `updates_per_step` reaches both variants. To change one, edit a copy of this file.
env: [hopper-hop, hopper-stand]
algorithm: td3
seeds: 10
steps: 3M
variants:
  - {operator: none, updates_per_step: [1, 3, 5, 9, 15]}
  - {operator: policy_gradient, gradient_steps: [3, 6, 12, 21]}
