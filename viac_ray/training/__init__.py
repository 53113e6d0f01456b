"""The training loop of a pack: an agent, its environments, metric rows and snapshots. No Ray."""
