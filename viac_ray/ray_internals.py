"""Every use of Ray's private interfaces. Check this file first when Ray is upgraded.

Each function says why no public way exists. Ray is imported inside them, since importing it is slow.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


def usable_cpus() -> int:
    """The cores within a container's limit. Ray's public count needs a running cluster."""
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus(override_docker_cpu_warning=True))


def system_memory() -> int:
    """The bytes within a container's limit. Ray's public figure needs a running cluster."""
    from ray._common.utils import get_system_memory

    return get_system_memory()


def init_on_loopback(memory: int, **options: Any) -> None:
    """Calls `ray.init`, which has no public argument for a node's memory or for turning off its metrics."""
    import ray
    from ray._private import ray_constants

    # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER once, on import, which the caller may have done already.
    ray_constants.ENABLE_RAY_CLUSTER = False
    # With no dashboard to show them, metrics and task events would only take time from training.
    quiet = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
    ray.init(_memory=memory, _system_config=quiet, **options)


@contextmanager
def leaving_signals_alone() -> Iterator[None]:
    """Ray's C++ code would take SIGTERM, and the variable that forbids it is read only at import."""
    from ray._private import ray_constants

    with patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True):
        yield


@contextmanager
def workers_output_to(write: Callable[[str], None]) -> Iterator[None]:
    """Ray's public choice is only between printing its workers' output in the driver and dropping it."""
    from ray._private.ray_logging import global_worker_stdstream_dispatcher as dispatcher

    def relay(batch: dict) -> None:
        for line in batch["lines"]:
            if batch.get("pid") == "autoscaler" and ":event_summary:" not in line:
                continue  # It repeats the cluster's whole status every few seconds.
            if not line.startswith((":actor_name:", ":task_name:", ":job_id:")):
                write(f"({batch.get('pid')}) {line}")

    with patch.object(dispatcher, "handlers", [("viac", relay)]):
        yield


def stop_printing_workers_output() -> None:
    """Their last words may come after `workers_output_to` has ended, and would reach the user's screen."""
    from ray._private.ray_logging import global_worker_stdstream_dispatcher as dispatcher

    dispatcher.remove_handler("ray_print_logs")


def id_of_actor(handle: Any) -> str:
    """A handle has no public id."""
    return handle._actor_id.hex()


def node_of_actor(actor_id: str) -> str | None:
    """The id of the node on which an actor ran. The public state API needs a dashboard."""
    from ray._private.state import actors

    record = actors(actor_id)
    return record["Address"]["NodeID"] if record else None


# With this variable, `ray start --head` starts no server for ray:// clients, which it has no option to omit.
# That server takes port 10001, and ends the whole head if the port is taken.
NO_CLIENT_SERVER = {"RAY_START_HOOK": f"{__name__}.omit_client_server"}


def omit_client_server(parameters: Any, head: bool) -> None:
    """`ray start` calls this, given NO_CLIENT_SERVER."""
    parameters.ray_client_server_port = None


def local_head_address() -> str:
    """What the address `auto` stands for. The only public way to learn it is to connect."""
    from ray._private.services import canonicalize_bootstrap_address_or_die

    return canonicalize_bootstrap_address_or_die("auto")


def ask_for_alive_nodes(address: str, seconds: float) -> list[Any]:
    """Asks a head once. The public `ray.init` retries a wrong address or token for a minute or more."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated.gcs_service_pb2 import GetAllNodeInfoRequest  # type: ignore[attr-defined]
    from ray.core.generated.gcs_service_pb2_grpc import NodeInfoGcsServiceStub

    ensure_token_if_auth_enabled(create_token_if_missing=False)
    with init_grpc_channel(address) as channel:
        reply = NodeInfoGcsServiceStub(channel).GetAllNodeInfo(GetAllNodeInfoRequest(), timeout=seconds)
    return [node for node in reply.node_info_list if node.state == node.ALIVE]


def registered_env_creator(name: str) -> Any:
    """What `tune.register_env` was given under this name, or None. That registry has no public reader."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def set_up_algorithm(algorithm: Any, given_config: Any) -> None:
    """Does the part of `Algorithm.setup` that we need. RLlib offers it only along with env runners.

    It also gives the algorithm its `trial_id`, which RLlib drops from the config that Tune passes.
    """
    from ray.tune.result import TRIAL_INFO

    algorithm._set_up_metrics()
    if algorithm._trial_info is None and isinstance(given_config, Mapping):
        algorithm._trial_info = given_config.get(TRIAL_INFO)


def set_training_iteration(algorithm: Any, iteration: int) -> None:
    """`training_iteration` has no setter, and RLlib's own `set_state` needs env runners."""
    algorithm._iteration = iteration


def component_filter(owner: Any, name: str, components: Any, not_components: Any) -> dict[str, Any] | None:
    """The arguments of `get_state` for one component, or None if it is left out. RLlib's are protected."""
    if not owner._check_component(name, components, not_components):
        return None
    return {
        "components": owner._get_subcomponents(name, components),
        "not_components": owner._get_subcomponents(name, not_components),
    }


def build_only_the_module(learner: Any) -> None:
    """Marks a Learner as built. The public `build` also makes connectors and optimisers."""
    learner._module, learner._is_built = learner._make_module(), True


def forget_running_means(trial: Any) -> None:
    """Frees most of a finished trial's memory. Tune keeps every trial, and has no option to drop these."""
    trial.run_metadata.metric_analysis.clear()
    trial.run_metadata.metric_n_steps.clear()
