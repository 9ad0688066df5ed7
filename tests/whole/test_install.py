"""The wheel works by itself, outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    source, target = folder / "source", folder / "target"
    # A copy, because building leaves files behind and would pick up stale ones.
    for name in ("bayes_ladder", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    alone = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *alone, "--no-build-isolation", "-w", folder, source], check=True
    )
    subprocess.run([*pip, "install", *alone, "--target", target, *folder.glob("*.whl")], check=True)
    return target


def test_the_wheel_has_one_package_with_every_file(installed):
    top = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert top == {"bayes_ladder", "bin"}

    def files(folder):
        found = (path for path in folder.rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(folder) for path in found if path.suffix != ".md"}

    models = {"models" / path for path in files(ROOT / "models")}
    assert files(installed / "bayes_ladder") == files(ROOT / "bayes_ladder") | models


def test_the_demo_and_its_report_run_from_the_wheel(installed, tmp_path):
    # -S keeps the editable install out of reach; the dependencies come through PYTHONPATH.
    folders = [str(installed), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    done = subprocess.run(
        [sys.executable, "-S", installed / "bin" / "bayes-ladder", "demo", "--report", "page.html"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "5 full Bayes  converged" in done.stdout
    page = (tmp_path / "page.html").read_text()
    assert "school" in page
    assert "<style" in page
