"""Value Improved Actor Critic experiments on RLlib, Ray Tune and MLflow."""
