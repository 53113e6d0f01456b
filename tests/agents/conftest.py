import sys

import pytest
from packs import documented_algorithms

from viac_ray.runs import forget_users_code


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    """Makes the documented algorithms importable, and returns a function that adds the module `mine`."""
    documented_algorithms(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "mine.py").write_text
    for name in ("mine", "ddpg", "quantile"):
        sys.modules.pop(name, None)
    forget_users_code()
