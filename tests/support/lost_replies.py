"""An MLflow client whose work lands, but whose caller never hears of it."""

from itertools import count


def fail_after_call(client, methods, number, error):
    """Counting from 0 over all of `methods`, the call with this number does its work and then raises."""
    calls = count()

    def unreliable(method):
        def call(*args, **kwargs):
            result = method(*args, **kwargs)
            if next(calls) == number:
                raise error
            return result

        return call

    for name in methods:
        setattr(client, name, unreliable(getattr(client, name)))
