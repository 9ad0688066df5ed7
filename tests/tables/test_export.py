import csv
import io
import os
import stat

import numpy as np
import pandas as pd
import pytest

from bayes_ladder.errors import LadderError
from bayes_ladder.tables.atomic import replacing
from bayes_ladder.tables.export import write_csv


def written(frame):
    stream = io.StringIO(newline="")
    write_csv(frame, stream)
    stream.seek(0)
    return list(csv.reader(stream))


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", " =a", "\ta", "\ra", "＝a"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_become_text_everywhere(text, dtype):
    frame = pd.DataFrame({text: [text]}, pd.Index([text], name=text), dtype=dtype)
    before = frame.copy()
    assert written(frame) == [["'" + text] * 2] * 2
    pd.testing.assert_frame_equal(frame, before)


def test_a_semicolon_does_not_start_a_formula():
    assert written(pd.DataFrame({"g": ["a;=1+1", "a;b"]}))[1:] == [["a;'=1+1"], ["a;b"]]


def test_numbers_and_ordinary_text_are_untouched():
    frame = pd.DataFrame(
        {
            "y": [-0.1 - 0.2, np.nan, -np.inf],
            "mixed": [-1, "a-b", None],
            "code": pd.Categorical([-2, None, 3]),
            "g": ["010", 'é, "x"', "a\rb"],
        },
        index=[7, 7, 1],
    )
    assert written(frame) == [
        ["y", "mixed", "code", "g"],
        ["-0.30000000000000004", "-1", "-2", "010"],
        ["", "a-b", "", 'é, "x"'],
        ["-inf", "", "3", "a\rb"],
    ]


def test_a_failure_leaves_the_earlier_file_alone(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(pd.DataFrame({"g": ["é"]}), path)
    with pytest.raises(UnicodeEncodeError):
        write_csv(pd.DataFrame({"g": ["a", "\ud800"]}, dtype=object), str(path))
    assert path.read_bytes() == "g\né\n".encode()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/out.csv", "."])
def test_an_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(LadderError, match=f"Cannot write {tmp_path}"):
        write_csv(pd.DataFrame({"y": [1]}), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_replacing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as target:
        assert target == pipe
    assert pipe.is_fifo()
