"""Imports run down the layers and form no cycle, those inside functions included."""

import ast
import importlib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from types import ModuleType

import pytest

from benchmarks import ROOT
from ndpool.engine.dispatch import BACKENDS

LAYERS = [
    "__main__",
    "cli",
    "",
    "functional",
    "convert",
    "torch",
    "darknet",
    "api",
    "adapters",
    "engine",
    "model",
    "version",
]
FILES = {
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("src/ndpool/**/*.py")
}


def imports(module):
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{source}.{alias.name}") in FILES else source for alias in node.names)
    if module == "ndpool.engine.dispatch":
        yield from (resolve_name(entry[0], package) for entry in BACKENDS.values())


GRAPH = {module: set(imports(module)) & FILES.keys() for module in FILES}


def layer(module):
    return LAYERS.index([*module.split("."), ""][1])


def test_no_import_goes_up():
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if layer(b) < layer(a)] == []


def test_there_is_no_cycle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_the_model_imports_no_array_library():
    used = {name.split(".")[0] for module in FILES if module.startswith("ndpool.model") for name in imports(module)}
    assert used <= {"collections", "dataclasses", "enum", "math", "ndpool", "reprlib", "typing"}


@pytest.mark.parametrize("package", [module for module, path in FILES.items() if path.name == "__init__.py"])
def test_no_name_hides_a_module(package):
    children = [module.rpartition(".")[2] for module in FILES if module.rpartition(".")[0] == package]
    names = vars(importlib.import_module(package))
    assert [child for child in children if child in names and not isinstance(names[child], ModuleType)] == []
