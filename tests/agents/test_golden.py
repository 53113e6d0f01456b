"""An update that changes must not go unnoticed. golden.py says how to accept a change that is meant."""

import json
import runpy
from pathlib import Path

import pytest

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())
SCRIPT = runpy.run_path(str(Path(__file__).with_name("golden.py")))
# Other instruction sets, or rounding errors in every matrix product, move a number by a few millionths.
TOLERANCE = 1e-4


@pytest.mark.parametrize("pair", sorted({*SCRIPT["PAIRS"], *GOLDEN}))
def test_ids_state_names_and_numbers_are_those_of_the_last_release(pair):
    expected = GOLDEN[pair] | {"norms": pytest.approx(GOLDEN[pair]["norms"], rel=TOLERANCE)}
    assert SCRIPT["measure"](pair) == expected
