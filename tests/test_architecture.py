"""The tree keeps the shape that docs/architecture.md describes."""

import ast
import re
import tomllib
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.processes import ROOT

MODULES = {
    ".".join(path.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for top in (ROOT / "edgepacb", ROOT / "server" / "edgepacb_server")
    for path in top.rglob("*.py")
}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in MODULES.items()}
CLASSES = [node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]


def imports(module):
    """Of the project's own modules, lazy imports and those for type checking included."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def folder(module):
    return ".".join(module.split(".")[:2])


@pytest.mark.parametrize("unit", [str, folder], ids=["modules", "folders"])
def test_there_is_no_import_cycle(unit):
    graph = defaultdict(set)
    for module in MODULES:
        graph[unit(module)] |= set(map(unit, imports(module))) - {unit(module)}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 20


def test_the_sensor_never_imports_the_server():
    sensor = (module for module in MODULES if not module.startswith("edgepacb_server"))
    assert not [each for module in sensor for each in imports(module) if each.startswith("edgepacb_server")]


def test_few_modules_lie_loose():
    assert len(list((ROOT / "edgepacb").glob("*.py"))) <= 8


def test_every_class_has_a_name_of_its_own_and_says_what_it_is():
    assert [name for name, count in Counter(node.name.lstrip("_") for node in CLASSES).items() if count > 1] == []
    assert [node.name for node in CLASSES if not ast.get_docstring(node)] == []


def test_every_extra_that_a_message_or_a_page_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    texts = (path.read_text(encoding="utf-8") for path in (*MODULES.values(), *ROOT.glob("docs/*.md")))
    named = {extra for text in texts for found in re.findall(r'"\.\[([a-z,]+)\]', text) for extra in found.split(",")}
    assert named == set(extras)
