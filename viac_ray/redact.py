"""Keeps passwords and tokens out of what is shown or stored."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

# In each pattern, the first group leads up to a secret and the second is the secret.
_IN_URIS = (
    re.compile(r"(://[^/:@\s]*:)(?!\d+/)(\S*)(?=@)"),  # This is a password, as digits and a slash are a port.
    re.compile(r"(://)([^/:@\s]+)(?=@)"),  # A token may stand in place of a user.
    # The key that is spared names a view in our links to MLflow.
    re.compile(
        r"([?&](?!viewStateShareKey=)[\w-]*(?:pass|pwd|token|secret|key|connect|signature)\w*=)([^&\s]*)",
        re.IGNORECASE,
    ),
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=([\w-]{1,64})["']?(?:=|: ?)["']?((?:(?:Bearer|Basic|Token) )?[^\s"';&,]{1,4096}))"""
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = (
    r"(?:pass ?(?:word|wd|phrase|code)s?|secrets?|credentials?|authori[sz]ation|token"
    r"|(?:api|access|secret|private|licen[cs]e|auth|account|signing|encryption|ssh) ?keys?"
    r"|(?:api|access|auth) ?tokens|\b(?:auth|bearer|cookies?|creds|jwt|pass|pwd))"
)
_ENDS_IN_SECRET = re.compile(_SECRET_WORD + "$")
_HOLDS_SECRET = re.compile(_SECRET_WORD + r"\b")
# These names say where a secret is kept, or use its word in another sense, as a language model does.
_HARMLESS = re.compile(
    r"\b(?:file|path|dir|env|var|name|type|mode|method|url|uri"
    r"|(?:bos|eos|pad|unk|mask|sep|start|end|stop) token"
    r"|(?:forward|backward|render|single|multi|low|high|band) pass)$"
)
_SECRET_VARIABLE = re.compile(r"TOKEN$|PASSWORD$|SECRET")
_SHORTEST_SECRET = 6  # Masking every "1" or "true" would ruin a log and hide nothing.

_remembered: set[str] = set()
_searched: set[int] = set()  # The seeds of a setting share one config, which is searched only once.


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a run's settings in which each secret in `env_config`, or in a wrapper's arguments, is `***`.

    A secret is a value whose key is named like one, at any depth, or the password in a URI.
    """
    shown, found = dict(settings), list(_secrets_in(_configs(settings)))
    if "env_config" in shown:
        shown["env_config"] = _masked(shown["env_config"], found)
    if "wrappers" in shown:
        shown["wrappers"] = [{k: _masked(v, found) for k, v in each.items()} for each in shown["wrappers"]]
    return shown


def remember_secrets_of(settings: Mapping[str, Any]) -> None:
    """As `remember_secrets`, for a run's settings or a whole sweep file."""
    remember_secrets(_configs(settings))


def remember_secrets(config: object) -> None:
    """From now on, `redact` masks the secrets of this `env_config` in any text of this process."""
    if (key := hash(repr(config))) not in _searched:
        _remembered.update({form for secret in _secrets_in(config) for form in _spellings(secret)})
        _searched.add(key)


def redact(text: str) -> str:
    """The text without URIs' passwords, secret environment variables, or any run's secrets."""
    variables = [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    return _mask_text(text, [*variables, *_remembered])


@cache
def mask_printing() -> None:
    """From now on, what Python code prints in this process is redacted.

    It is for a process of our own, whose output Ray keeps in files that other users can read.
    """
    for stream in (sys.stdout, sys.stderr):
        # The stream is changed in place, since logging's handlers hold on to it.
        stream.write = partial(_write_redacted, stream.write)  # type: ignore[method-assign]


def _configs(settings: Mapping[str, Any]) -> list[Any]:
    """The `env_config` and each wrapper's arguments. A wrapper's name, as `my:AuthToken`, marks nothing."""

    def arguments(wrappers: Any) -> list[Any]:
        if isinstance(wrappers, list | tuple):
            return [arguments(each) for each in wrappers]
        return list(wrappers.values()) if isinstance(wrappers, Mapping) else []

    return [settings.get("env_config"), *arguments(settings.get("wrappers"))]


def _write_redacted(write: Callable[[str], int], text: str) -> int:
    write(redact(text) if _remembered else text)
    return len(text)


def _is_secret(name: str, value: object) -> bool:
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return False
    words = _words(name)
    if _HARMLESS.search(words):
        return False
    if _ENDS_IN_SECRET.search(words):
        return True
    # `secret_rooms` and `goal_key` may be ordinary settings, so their values decide.
    if not isinstance(value, str) or len(value) < 8:
        return False
    return bool(_HOLDS_SECRET.search(words) or (words.endswith("key") and re.search(r"\d", value)))


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _is_header(value: object) -> bool:
    """Whether this is a secret written as a pair, such as `[Authorization, Bearer abc]`."""
    return (
        isinstance(value, list | tuple)
        and len(value) == 2
        and all(isinstance(each, str) for each in value)
        and len(value[1]) >= 8
        and _is_secret(*value)
    )


def _secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets_in(inner, secret or _is_secret(str(name), inner))
    elif _is_header(value) and not secret:
        yield from _secrets_in(value[1], secret=True)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, secret)
    elif isinstance(value, str):
        found = [value] * secret + [match[2] for pattern in _IN_URIS for match in pattern.finditer(value)]
        found += [text for name, text in _ASSIGNMENT.findall(value) if _is_secret(name, text)]
        yield from (text for text in found if text.strip("*"))
    elif secret and value is not None and not isinstance(value, bool):
        yield str(value)


def _masked(value: Any, found: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {k: MASK if _is_secret(str(k), v) else _masked(v, found) for k, v in value.items()}
    if _is_header(value):
        return [value[0], MASK]
    if isinstance(value, list | tuple):
        return [_masked(inner, found) for inner in value]
    if isinstance(value, str):
        for name, text in _ASSIGNMENT.findall(value):
            if _is_secret(name, text):
                value = re.sub(rf"({re.escape(name)}\W{{1,4}}){re.escape(text)}", rf"\1{MASK}", value)
        return _mask_text(value, [secret for secret in found if len(secret) >= _SHORTEST_SECRET])
    return value


def _spellings(secret: str) -> set[str]:
    """The forms in which a program may print a secret: escaped, line by line, or without `Bearer`."""
    forms = {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], unquote(secret)}
    forms |= {quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
    parts = {*secret.splitlines(), re.sub(r"^(?:Bearer|Basic|Token) ", "", secret)}
    return forms | {part.strip() for part in parts if len(part.strip()) >= _SHORTEST_SECRET}


def _mask_text(text: str, secrets: list[str]) -> str:
    for secret in sorted((each for each in secrets if each in text), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and not secret.isdigit():
            text = text.replace(secret, MASK)
        else:
            # A number or a short secret is masked only as a whole word, and a very short one only in quotes.
            before, after = (r"(?<![\w./-])", r"(?![\w/-]|\.\d)") if len(secret) > 3 else ("(?<=')", "(?=')")
            text = re.sub(before + re.escape(secret) + after, MASK, text)
    for pattern in _IN_URIS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text
