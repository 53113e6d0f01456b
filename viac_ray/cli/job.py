"""What a Ray job runs: the command that was sent with it, with `viac`'s own messages and exit codes."""

import sys

from viac_ray.cli.main import app, main
from viac_ray.cluster.jobs import run_submitted

if __name__ == "__main__":
    app.command("job")(run_submitted)
    sys.argv[1:] = ["job"]
    main()
