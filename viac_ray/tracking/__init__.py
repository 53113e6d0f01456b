"""From storage to MLflow. Storage is the truth, so MLflow can always catch up."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
# We retry from storage. A blind retry could create a run twice, and would wait for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
