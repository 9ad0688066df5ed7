"""pyproject.toml declares what the package imports, and nothing that it does not need."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {canonicalize_name(r.name): r for r in map(Requirement, PROJECT["dependencies"])}
NEEDED_WITHOUT_AN_IMPORT = {
    "arviz": "reads `fit.idata`, as the manual shows",
    "h5netcdf": "is xarray's engine for saved fits",
    "h5py": "is h5netcdf's backend",
}


def imported(*folders):
    """The distributions that are imported anywhere in some folders, inside functions too."""
    modules = set()
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    tops = {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "bayes_ladder"}
    owners = packages_distributions()
    return {canonicalize_name(owners.get(top, [top])[0]) for top in tops}


def test_the_dependencies_are_what_is_imported():
    used = imported(ROOT / "bayes_ladder", ROOT / "models")
    assert used | set(NEEDED_WITHOUT_AN_IMPORT) == set(DECLARED)


def test_each_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert [name for name, wanted in DECLARED.items() if pins[name] not in wanted.specifier] == []


def test_a_planted_import_is_found(tmp_path):
    (tmp_path / "planted.py").write_text(
        "import os, absent.part\nfrom . import sibling\ndef f():\n    from sklearn.svm import SVC\n"
    )
    assert imported(tmp_path) == {"absent", "scikit-learn"}
