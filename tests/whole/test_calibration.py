"""A small, seeded version of benchmarks/calibration.py."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import calibration


def test_intervals_cover_where_the_textbook_ones_do_not():
    (row,) = calibration.coverage(["normal"], {8: 30}, [0.5]).to_dict("records")
    for stair in (3, 4, 5):
        assert row[f"level {stair}"] >= 0.87
        assert row[f"width {stair}"] < 1
        assert (row[f"known {stair}"], row[f"unseen {stair}"]) == pytest.approx(
            (0.9, 0.9), abs=0.06
        )
    assert row["plug-in"] < 0.7


def test_ranks_are_uniform_and_a_planted_fault_is_caught():
    assert calibration.ranks("normal-normal", 80).min() > 0.01 / 4
    assert calibration.ranks("planted fault", 120).min() < 0.01 / 4


def test_an_executor_changes_no_number():
    with ThreadPoolExecutor(2) as pool:
        shared = calibration.coverage(["binomial"], {8: 2}, [1.0], pool)
    pd.testing.assert_frame_equal(shared, calibration.coverage(["binomial"], {8: 2}, [1.0]))
