"""`python -m viac_ray.cluster.wait_for_nodes N` waits until the cluster at RAY_ADDRESS has N nodes."""

import os
import sys
import time

from viac_ray.cluster.address import alive_nodes
from viac_ray.errors import UserError

SECONDS = 300


def wait_for_nodes(address: str, count: int) -> str | None:
    """What was still wrong when the time ran out, if anything."""
    deadline = time.monotonic() + SECONDS
    while True:
        try:
            if (joined := len(alive_nodes(address))) >= count:
                return None
            problem = f"Only {joined} of {count} Ray nodes have joined {address}. Can they all reach it?"
        except UserError as error:  # The head is still starting.
            problem = str(error)
        if time.monotonic() > deadline:
            return f"viac: {problem}"
        time.sleep(1)


if __name__ == "__main__":
    sys.exit(wait_for_nodes(os.environ["RAY_ADDRESS"], int(sys.argv[1])))
