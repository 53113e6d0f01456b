# Figure 6 of Oren et al. (2025): repeated gradient steps on the acting policy, or on the evaluated one.
# The paper's: 20 actor steps, 10 seeds, and every default.
# Ours, as its text gives none: figure1's tasks, 20 steps for the operator too, and 3M steps.
# An override of `actor_steps` reaches both variants. To change one, edit a copy of this file.
env: [hopper-hop, hopper-stand]
algorithm: td3
seeds: 10
steps: 3M
variants:
  - {operator: none, actor_steps: [1, 20]}
  - {operator: policy_gradient, gradient_steps: 20}
