"""Keeps passwords and tokens out of what is shown or stored."""

import os
import re

_SECRETS = (
    re.compile(r"(://[^/:@\s]*:)(?!\d+/)\S*(?=@)"),  # A password; digits and a slash are a port.
    re.compile(r"(://)[^/:@\s]+(?=@)"),  # A token in place of a user.
    re.compile(r"([?&]\w*(?:pass|pwd|token|secret|key|connect)\w*=)[^&\s]*", re.IGNORECASE),
)
_SECRET_NAME = re.compile(r"TOKEN$|PASSWORD$|SECRET")
_SHORTEST_SECRET = 6  # Masking every "1" or "true" would ruin a log and hide nothing.


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    for pattern in _SECRETS:
        text = pattern.sub(r"\1***", text)
    return text
