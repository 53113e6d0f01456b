"""Which runs a report compares, with what, and at which step."""
