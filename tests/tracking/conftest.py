import pytest

from viac_ray.tracking import location


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    location.connect(f"sqlite:///{path}")
    return path
