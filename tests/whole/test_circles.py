"""No files of the package import each other in a circle.

Imports inside functions and under `TYPE_CHECKING` count, since they hide a circle and leave it.
"""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "bayes_ladder"


def imports(package):
    """For each module of a package, those of its modules that it names in an import."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph = {}
    for name, path in files.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                source = resolve_name(source, name.rpartition(".")[0])
                children = (f"{source}.{alias.name}" for alias in node.names)
                named |= {child if child in modules else source for child in children}
        graph[name.removesuffix(".__init__")] = named & modules
    return graph


def circles(package):
    """The sets of modules that all reach each other, named without the package."""
    graph, reach = imports(package), {}
    for module in graph:
        reach[module], frontier = set(), graph[module]
        while frontier:
            reach[module] |= frontier
            frontier = set().union(*(graph[other] for other in frontier)) - reach[module]
    found = {
        frozenset(x.removeprefix(f"{package.name}.") for x in reach[module] if module in reach[x])
        for module in graph
    }
    return [set(circle) for circle in sorted(found, key=sorted) if circle]


def test_no_files_import_each_other_in_a_circle():
    assert circles(PACKAGE) == []


@pytest.mark.parametrize(
    ("closing", "expected"),
    [
        ("import os", []),
        ("import toy.a", [{"a", "b", "inner.c"}]),
        ("from toy import b", [{"b", "inner.c"}]),
        ("from ..a import x", [{"a", "b", "inner.c"}]),
        ("def f():\n    from toy.a import x", [{"a", "b", "inner.c"}]),
        ("if TYPE_CHECKING:\n    from toy.a import X", [{"a", "b", "inner.c"}]),
        ("from toy import x", [{"toy", "a", "b", "inner.c"}]),
    ],
)
def test_a_planted_circle_is_found(tmp_path, closing, expected):
    package = tmp_path / "toy"
    (package / "inner").mkdir(parents=True)
    sources = {
        "__init__": "from .a import x",
        "a": "from toy import b",
        "b": "from toy.inner.c import y",
        "inner/__init__": "",
        "inner/c": closing,
    }
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    assert circles(package) == expected
