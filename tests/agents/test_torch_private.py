"""Only one module may use what torch keeps private."""

import re
from pathlib import Path

import viac_ray

# A private name under `torch` or `aten`, or on one of torch's objects, or a private kernel's name as text.
PRIVATE = re.compile(
    r"\b(torch|aten)(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]"
    r"|(?<!self)\._(schema|op|version|base|modules|buffers|parameters)\b"
    r"|__torch_(dispatch|function)__|\b_(fused|foreach|to_copy)"
)


def test_torchs_private_interfaces_stay_in_one_module():
    root = Path(viac_ray.__file__).parent
    users = {
        path.relative_to(root).as_posix() for path in root.rglob("*.py") if PRIVATE.search(path.read_text())
    }
    assert users == {"agents/torch_private.py"}
