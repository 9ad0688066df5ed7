"""The binomial-logit log likelihood of each row and its first two derivatives, in few passes."""

import math
from typing import Any

import numpy as np

from bayes_ladder.numerics.kernels import kernel

_CACHED = 32_768


def logistic_terms(order: int, a: np.ndarray, y: Any, n: Any) -> list[np.ndarray]:
    """`y` and `n` run along the last axis of `a`, or are numbers."""
    if np.ndim(y) and a.shape[-1] != len(y):
        a = np.broadcast_to(a, (*a.shape[:-1], len(y)))
    predictors = np.ascontiguousarray(a).reshape(math.prod(a.shape[:-1]), a.shape[-1])
    out = np.empty((order + 1, *predictors.shape))
    y, n = (np.asarray(x, float).reshape(-1) for x in (y, n))
    step = max(_CACHED // len(predictors), 1)
    for start in range(0, predictors.shape[1], step):
        small = np.abs(predictors[:, start : start + step])
        np.exp(np.negative(small, out=small), out=small)
        logs = small + 1
        _finish(predictors, y, n, small, np.log(logs, out=logs), start, out)
    return list(out.reshape(order + 1, *a.shape))


@kernel
def _finish(
    a: np.ndarray,
    y: np.ndarray,
    n: np.ndarray,
    small: np.ndarray,
    logs: np.ndarray,
    start: int,
    out: np.ndarray,
) -> None:
    """`small` is exp(−|a|). Only the smaller of p and 1 − p keeps its digits, so it is used."""
    end = start + small.shape[1]
    events = y[start:end] if len(y) > 1 else np.full(end - start, y[0])
    trials = n[start:end] if len(n) > 1 else np.full(end - start, n[0])
    for q in range(len(a)):
        x, e, log, value = a[q, start:end], small[q], logs[q], out[0, q, start:end]
        for i in range(len(x)):
            value[i] = (events[i] - trials[i] * (x[i] > 0)) * x[i] - trials[i] * log[i]
        if len(out) > 1:
            slope = out[1, q, start:end]
            for i in range(len(x)):
                rare = trials[i] * e[i] / (1 + e[i])
                slope[i] = events[i] - trials[i] + rare if x[i] > 0 else events[i] - rare
        if len(out) > 2:
            bend = out[2, q, start:end]
            for i in range(len(x)):
                bend[i] = -trials[i] * e[i] / (1 + e[i]) ** 2
