"""From storage to MLflow. Storage is the truth, so MLflow can always catch up."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
# `client.py` waits out a busy server. Anything else is sent again from storage, in a later pass.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
# MLflow would print two links for each run that ends, with any password that the server's address holds.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
