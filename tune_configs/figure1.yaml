# Figure 1 of Oren et al. (2025): VI-TD3 with more and more policy-gradient steps; 0 is TD3.
# The paper's: the two tasks its text names, 10 seeds, and every default.
# Ours, as its text gives none: the numbers of steps, and the 3M budget that it uses elsewhere.
# Add improve_on=obs to improve the policy on the states that the authors' script does.
env: [hopper-hop, hopper-stand]
algorithm: td3
operator: policy_gradient
gradient_steps: [0, 1, 5, 10, 20]
seeds: 10
steps: 3M
