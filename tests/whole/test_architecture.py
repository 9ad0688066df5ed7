"""Only `families/` compares a family's name."""

import ast
from pathlib import Path

import pytest

import bayes_ladder
from bayes_ladder.families.family import FAMILIES

PACKAGE = Path(bayes_ladder.__file__).parent


def names_a_family(node: ast.AST) -> bool:
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(names_a_family, node.elts))
    return isinstance(node, ast.Constant) and node.value in FAMILIES


def family_comparisons(source: str) -> list[int]:
    """The lines that test for a family's name, or that keep a table of such names."""
    lines = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left=left, comparators=others):
                suspects = [left, *others]
            case ast.MatchValue(value=value):
                suspects = [value]
            case ast.Dict(keys=suspects) | ast.Tuple(elts=suspects) | ast.Set(elts=suspects):
                pass
            case ast.List(elts=suspects):
                pass
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith"), args=suspects):
                pass
            case _:
                continue
        if any(map(names_a_family, suspects)):
            lines.add(node.lineno)
    return sorted(lines)


def test_only_families_compare_a_family_name():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {
        name: lines
        for name, path in files.items()
        if not name.startswith("families/")
        if (lines := family_comparisons(path.read_text(encoding="utf-8")))
    }
    assert not found, found


@pytest.mark.parametrize(
    "fault",
    [
        'like.name == "Normal"',
        'prior.name not in ("Flat", "default spread")',
        'PARTNERS = {"Poisson": 1}',
        'name.endswith("Gamma")',
        'match like.name:\n    case "Beta": pass',
    ],
)
def test_a_planted_comparison_is_found(fault):
    assert family_comparisons(fault)
    assert not family_comparisons('distribution("Normal", mu=0)')
