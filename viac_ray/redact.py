"""Keeps passwords and tokens out of what is shown or stored."""

import os
import re

_URI_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]*@|([?&](?:password|token)=)[^&\s]*")
_SECRET_NAME = re.compile(r"TOKEN$|PASSWORD$|SECRET")
_SHORTEST_SECRET = 6  # Masking every "1" or "true" would ruin a log and hide nothing.


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _URI_PASSWORD.sub(lambda match: f"{match[1]}***@" if match[1] else f"{match[2]}***", text)
