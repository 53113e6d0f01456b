# Figure 3 of Oren et al. (2025): TD3 and SAC with and without value improvement.
# The paper's: expectile 0.75, 64 samples, 20 seeds (10 for best-of-N), and every default.
# Ours, as its text gives none for this figure: Table 1's tasks and its 3M steps.
env: [acrobot-swingup, cheetah-run, fish-swim, hopper-hop, hopper-stand, humanoid-run, humanoid-stand,
      humanoid-walk, quadruped-run, quadruped-walk, walker-run, walker-walk]
algorithm: [td3, sac]
seeds: 20
steps: 3M
variants:
  - {operator: none}
  - {operator: expectile, expectile: 0.75}
  - {algorithm: td3, operator: best_of_n, samples: 64, seeds: 10}
