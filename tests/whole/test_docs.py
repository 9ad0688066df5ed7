"""Every Python block and every `bayes-ladder` command in the manual runs, and its links lead
somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(ROOT / "models")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("bayes-ladder "):
                words = shlex.split(line, comments=True)[1:]
                done = subprocess.run(
                    [sys.executable, "-m", "bayes_ladder", *words], capture_output=True, text=True
                )
                assert done.returncode == 0, done.stderr
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
