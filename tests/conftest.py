from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def data():
    """Load one of the published tables in tests/data by name."""
    return lambda name: pd.read_csv(DATA / f"{name}.csv")
