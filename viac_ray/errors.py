"""Errors that are the user's to fix."""


class UserError(ValueError):
    """Bad input or a failed preflight. The message names the cause and the fix; `viac` exits with 2."""
