"""The checks of `viac doctor`. Unlike a launch's preflight, they go on after a problem."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from viac_ray.cluster.choice import open_cluster
from viac_ray.cluster.hardware import Node
from viac_ray.cluster.node_checks import problem_in
from viac_ray.errors import StorageError, UserError
from viac_ray.settings import Resources
from viac_ray.storage.files import Folder
from viac_ray.storage.sweep_folder import Launch, SweepFolder
from viac_ray.sweep.plan import preflight
from viac_ray.sweep.plan.packing import form_packs, share_of
from viac_ray.sweep.plan.plan import make_plan
from viac_ray.tracking.destination import destination
from viac_ray.tracking.location import tracking_uri
from viac_ray.words import plural, readable

Verdict = tuple[str, str | None]  # It names a check, and gives its problem if it has one.


def diagnose(
    storage: Folder, launch: Launch | None, given_uri: str | None, address: str | None
) -> Iterator[Verdict]:
    plan = make_plan(SweepFolder(storage, launch.options["name"]), launch) if launch else None
    uri = destination(plan.sweep, given_uri) if plan else tracking_uri(storage, given_uri)
    with open_cluster(address, plan.launch.runs if plan else [], plan.code if plan else {}) as cluster:
        try:
            yield from preflight.check_nodes(cluster, storage, plan).items()
        except (UserError, StorageError) as error:
            yield "storage and nodes", str(error)
        nodes, resources = cluster.nodes(), plan.options.resources if plan else Resources()

    def fit() -> None:
        share = share_of(nodes, resources)
        if plan:
            form_packs(plan.most, share, resources, plan.footprint)

    yield f"room for trials on {_describe(nodes)}", problem_in(fit)
    yield f"MLflow at {uri}", problem_in(partial(preflight.mlflow_outage, uri))


def _describe(nodes: Sequence[Node]) -> str:
    kinds = Counter(
        f"{plural(node.cpus, 'core')}, {readable(node.memory)}"
        + f", {plural(node.gpus, 'GPU')}" * bool(node.gpus)
        for node in nodes
    )
    return " and ".join(f"{plural(count, 'node')} ({kind})" for kind, count in kinds.items())
