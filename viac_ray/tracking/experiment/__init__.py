"""A sweep's experiment in MLflow: whose it is, and what a reader sees there."""
