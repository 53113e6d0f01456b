"""The checks made before a launch, and by `viac doctor`."""

from collections.abc import Sequence

from viac_ray.cluster.choice import Cluster
from viac_ray.cluster.node_checks import Expected
from viac_ray.errors import UserError, one_line
from viac_ray.provenance.user_code import references
from viac_ray.redact import redact
from viac_ray.runs import users_learning_code
from viac_ray.storage.files import Folder
from viac_ray.storage.marker import marker_file
from viac_ray.sweep.plan.packing import Placement
from viac_ray.sweep.plan.plan import Plan
from viac_ray.tracking import location
from viac_ray.tracking.refusal import explain_refusal


def clear_for_launch(
    plan: Plan, packs: Sequence[Placement], cluster: Cluster, mlflow_uri: str | None
) -> list[str]:
    """Raises the first problem. Returns notes on what may mend by itself."""
    if any(map(users_learning_code, plan.launch.runs)):
        from viac_ray.training.checks import refuse_if_unsound

        refuse_if_unsound([[member.run for member in pack.members] for pack in packs], plan.task)
    problems = check_nodes(cluster, plan.sweep.storage, plan)
    if problem := next(filter(None, problems.values()), None):
        raise UserError(problem)
    outage = mlflow_uri and mlflow_outage(mlflow_uri)
    return [f"{outage} Training goes ahead, and MLflow catches up later."] if outage else []


def check_nodes(cluster: Cluster, storage: Folder, plan: Plan | None) -> dict[str, str | None]:
    """By check, the problem if there is one."""
    own = {keys: run for run in (plan.launch.runs if plan else []) if (keys := tuple(references(run)))}
    code = {key: found.fingerprint for key, found in plan.code.items()} if plan else {}
    with marker_file(storage) as name:
        use_gpus = not plan or plan.options.resources.gpus_per_trial != 0
        expected = Expected(storage, name, cluster.versions, [*own.values()], code, use_gpus)
        return {"storage": None} | cluster.examine(expected)


def mlflow_outage(uri: str) -> str | None:
    """Raises a refusal. It makes a real call, since /health answers even to a client that is refused."""
    try:
        location.connect(uri).search_experiments(max_results=1)
    except Exception as error:  # Whatever MLflow, its database or the network may raise.
        if refusal := explain_refusal(error, uri):
            raise UserError(f"{refusal}.") from None
        return redact(
            f"MLflow does not answer at {uri} ({one_line(error)}). Start it, or correct --tracking-uri."
        )
    return None
