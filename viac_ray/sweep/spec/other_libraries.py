"""What to write for a setting's name in Stable-Baselines3, CleanRL, RLlib or the TD3 authors' script."""

# Each key is our way to say it, and each value lists theirs.
_OURS = {
    "`actor_lr` and `critic_lr`": "learning_rate lr",
    "`actor_lr`": "policy_lr actor_learning_rate",
    "`critic_lr`": "q_lr critic_learning_rate",
    "`alpha_lr`": "entropy_learning_rate",
    "`alpha`": "ent_coef",
    "`alpha: auto`": "autotune",
    "`steps`": "total_timesteps n_timesteps max_timesteps timesteps_total num_env_steps_sampled_lifetime",
    "`gamma`": "discount",
    "`env`": "env_id env_name",
    "`env_config`": "env_kwargs",
    "`algorithm`": "algo",
    "`name`": "exp_name",
    "`seeds`": "num_samples",
    "`max_episode_steps`": "horizon",
    "`batch_size`": "train_batch_size train_batch_size_per_learner",
    "`buffer_size`": "replay_buffer_config capacity",
    "`learning_starts`": "start_timesteps num_steps_sampled_before_learning_starts",
    "`update_every`": "train_freq rollout_fragment_length",
    "`updates_per_step`, which is that divided by `batch_size`": "training_intensity",
    "`policy_delay`": "policy_frequency policy_freq",
    "`exploration_noise`": "action_noise noise_std expl_noise",
    "`target_noise`": "policy_noise target_policy_noise",
    "`noise_clip`": "target_noise_clip",
    "`hidden_size` and `hidden_layers`": "net_arch policy_kwargs fcnet_hiddens",
    "`eval_every`, in steps": "eval_freq evaluation_interval",
    "`eval_episodes`": "n_eval_episodes evaluation_duration",
    "`resources.gpus_per_trial`": "device cuda num_gpus num_gpus_per_learner",
}
OUR_WAY = {name: ours for ours, theirs in _OURS.items() for name in theirs.split()}
