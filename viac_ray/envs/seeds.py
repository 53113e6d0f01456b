"""Every random choice starts from a hash of the run's seed and what the choice is for."""

from hashlib import blake2b


def stream_key(seed: int, *purpose: object) -> int:
    """A signed 64-bit key."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


def episode_seed(seed: int, *purpose: object) -> int:
    """32 bits, the most that dm_control takes."""
    return stream_key(seed, "episode", *purpose) % 2**32
