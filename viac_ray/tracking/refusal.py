"""Telling an MLflow that refuses us, which needs fixing, from one that is merely down."""

import re
from urllib.parse import urlsplit

from viac_ray.errors import one_line


def explain(error: Exception, uri: str) -> str:
    return explain_refusal(error, uri) or one_line(error)


def explain_refusal(error: Exception, uri: str) -> str | None:
    """What the user must change, or None if the error may pass by itself."""
    # MLflow keeps the status only in the message, unless the reply was one of its own errors.
    text = str(error)
    if "Invalid Host header" in text:
        host = urlsplit(uri).netloc.rpartition("@")[2]
        return (
            f"MLflow answers 403, as the name {host} is not among the server's --allowed-hosts. "
            "Add it, with the port, and restart the server"
        )
    if re.search(r"error code 40[13]\b|^(PERMISSION_DENIED|UNAUTHENTICATED)", text):
        return (
            "MLflow refuses these credentials (401 or 403). Set MLFLOW_TRACKING_TOKEN, or "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, where the sweep's driver runs"
        )
    if "out-of-date database schema" in text:
        return (
            "MLflow's database was made by another version of MLflow. Install that version, or back the "
            "database up and run `mlflow db upgrade URI`"
        )
    return None
