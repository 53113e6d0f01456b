# Figure 5 of Oren et al. (2025): TD7 with and without the expectile loss.
# The paper's: 10 seeds, and every default.
# Ours: the tasks, expectile 0.75 and 3M steps, as in figure3, and the control at 0.5. TD7's own loss is
# Huber's, so only the control tells the effect of the expectile from that of a squared loss.
env: [acrobot-swingup, cheetah-run, fish-swim, hopper-hop, hopper-stand, humanoid-run, humanoid-stand,
      humanoid-walk, quadruped-run, quadruped-walk, walker-run, walker-walk]
algorithm: td7
operator: [none, expectile]
expectile: [0.5, 0.75]
seeds: 10
steps: 3M
