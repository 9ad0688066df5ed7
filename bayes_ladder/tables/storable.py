"""Labels as netCDF can hold them."""

from typing import Any

import numpy as np
import pandas as pd


def storable_labels(labels: Any) -> np.ndarray:
    """Numbers, times without a zone, or else text."""
    index = pd.Index(np.asarray(labels), tupleize_cols=False)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufMm":
        return index.to_numpy()
    text = [str(label) for label in index]
    if len(set(text)) < len(text):  # such as 1 beside "1"
        text = [repr(label) for label in index]
    encodable = (t.replace("\0", "\\x00").encode(errors="backslashreplace") for t in text)
    return np.array([label.decode() for label in encodable], object)
