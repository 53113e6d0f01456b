# Figures 2 and 4 and Table 1 of Oren et al. (2025): VI-TD3 over the expectile; 0.5 is TD3.
# The paper's: the tasks, 10 seeds, 3M steps, every default, and these expectiles, which are the
# baseline and all that Table 1 names.
# Ours: leaving out any others that it tried, as its text does not list the whole grid.
env: [acrobot-swingup, cheetah-run, fish-swim, hopper-hop, hopper-stand, humanoid-run, humanoid-stand,
      humanoid-walk, quadruped-run, quadruped-walk, walker-run, walker-walk]
algorithm: td3
expectile: [0.5, 0.53, 0.55, 0.59, 0.6, 0.7, 0.75, 0.8, 0.9]
seeds: 10
steps: 3M
