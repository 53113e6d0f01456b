"""Finding data files by the text that names them, as native code opens them unseen by Python."""

import ast
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from viac_ray.envs.faults import is_library

# A program that names such a file most likely writes it.
OUTPUTS = frozenset({".log", ".out", ".md", ".mp4", ".gif", ".pdf", ".html", ".py"})
READ_BY_PYTHON = OUTPUTS | {".csv", ".tsv", ".txt", ".json", ".jsonl", ".yaml", ".yml", ".toml"}
READ_BY_PYTHON |= {".npy", ".npz", ".pkl", ".zip"}
# A model names its includes, meshes and height fields in its attributes.
_MODELS = (".xml", ".urdf", ".sdf", ".mjcf")
# A name with gaps is taken for an input only if it is of a kind that simulators load.
_NATIVE = (*_MODELS, ".mjb", ".obj", ".stl", ".dae", ".msh", ".onnx", ".so", ".fmu")
_WRITES = re.compile(r"save\w*|dump|write\w*|imwrite|to_(csv|json|parquet|pickle|hdf)")
_ATTRIBUTE = re.compile(r"""=\s*["']([^"'<>\n]{1,255})["']""")
_SUFFIX = re.compile(r"\.\w{1,12}$")


def named_files(
    modules: Iterable[Path], texts: Iterable[str], folders: Iterable[Path], ignored: Collection[str]
) -> set[Path]:
    """The files that the modules' strings, or the texts, name: from beside a module, or from the folders."""
    places, names = set(folders), set(texts)
    for module in modules:
        places.add(module.parent)
        names |= _patterns_in(module.read_bytes())
    found = {path for path in _matches(names, places) if path.suffix.lower() not in ignored}
    queue = list(found)
    while queue:
        if (model := queue.pop()).suffix.lower() in _MODELS:
            places.add(model.parent)
            attributes = set(_ATTRIBUTE.findall(model.read_text(errors="replace")))
            queue += (new := _matches(attributes, places) - found)
            found |= new
    return found


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def parsed(source: bytes) -> ast.AST:
    """A module's syntax tree, which is empty if the module does not compile."""
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse("")


def literal_strings(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _patterns_in(source: bytes) -> set[str]:
    """A module's strings. One that is built around a suffix, as f"{name}.xml" is, has a * for its gaps."""
    nodes = list(_reading(parsed(source)))
    texts = literal_strings(nodes) | {
        "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
        for node in nodes
        if isinstance(node, ast.JoinedStr)
    }
    texts |= {f"*{text}" for text in texts if _SUFFIX.fullmatch(text)}
    return {re.sub(r"\{[^}]*\}|%\d*[sd]", "*", text) for text in texts}


def _reading(node: ast.AST) -> Iterator[ast.AST]:
    """All beneath a node, less the calls that plainly write, and what runs only when it is the script."""
    if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
        return
    if isinstance(node, ast.Call):
        modes = literal_strings([*node.args, *(each.value for each in node.keywords)])
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if _WRITES.fullmatch(called) or modes & {"w", "a", "wb", "ab", "w+", "a+"}:
            return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _reading(child)


def _matches(names: set[str], places: set[Path]) -> set[Path]:
    """A path may be joined from several strings, so each folder that is named is searched as well."""
    usable = {name for name in names if 0 < len(name) < 1024 and name.isprintable()}
    usable |= {name.lstrip("/*") for name in usable}  # The start of a path is often a variable.
    patterns = [
        glob.escape(name).replace("[*]", "*")
        for name in usable
        if name.strip("./") and ("*" not in name or name.lower().endswith(_NATIVE))
    ]
    found: set[Path] = set()
    queue = [(place, 0) for place in places]
    while queue:
        place, depth = queue.pop()
        for pattern in patterns:
            with suppress(OSError, ValueError):
                for match in glob.glob(pattern, root_dir=place):  # noqa: PTH207 (Path.glob refuses absolute ones)
                    path = Path(os.path.realpath(place / match))
                    if is_library(str(path)) or path.name.startswith("."):
                        continue
                    if path.is_file() and path.suffix:
                        found.add(path)
                    elif path.is_dir() and path not in places and depth < 4:
                        places.add(path)
                        queue.append((path, depth + 1))
    return found
