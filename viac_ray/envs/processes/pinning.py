"""Running modules from the source that a launch stored, whatever their files hold now."""

import os
import sys
from collections.abc import Mapping
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any

_SOURCES: dict[str, bytes] = {}


def pin_sources(sources: Mapping[str, bytes]) -> None:
    """`sources` is by real path. A module keeps its `__file__`, and so finds the data beside it."""
    if sources and not _SOURCES:
        sys.meta_path.insert(0, _Finder())
    _SOURCES.update(sources)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.origin and os.path.realpath(spec.origin) in _SOURCES:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, name: str) -> CodeType:
        return compile(_SOURCES[os.path.realpath(self.path)], self.path, "exec", dont_inherit=True)
