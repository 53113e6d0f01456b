"""Value-improvement operators. The built-in ones use the same interface as a user's own."""

import pkgutil

from viac_ray.agents.operators.base import Operator

_BUILT_IN = {
    "none": "base:Operator",
    "expectile": "expectile:Expectile",
    "expectile_value": "expectile_value:ExpectileValue",
    "best_of_n": "best_of_n:BestOfN",
    "policy_gradient": "policy_gradient:PolicyGradient",
}


def operator_class(name: str) -> type[Operator]:
    """The class of a built-in operator, or of a user's `my_module:MyOperator`."""
    return pkgutil.resolve_name(f"{__name__}.{_BUILT_IN[name]}" if name in _BUILT_IN else name)
