"""Whether draws can be trusted: divergences, R-hat and effective sample size, from ArviZ."""

import numpy as np

from bayes_ladder.internals import arviz

MOST_DIVERGENT = 0.005
_MOST_TESTED = 60


def limits(count: int) -> tuple[float, float]:
    """The largest R-hat and smallest ESS: 1.01 and 400, eased by the noise of the worst of `count`.

    At an ESS of 400, R-hat scatters by about 0.002 and the ESS itself by about a tenth.
    """
    extreme = np.sqrt(2 * np.log(max(count, 1)))
    return 1.01 + 0.002 * extreme, 400 / (1 + 0.1 * extreme)


def _suspects(draws: np.ndarray, always: int) -> np.ndarray:
    """The first `always` columns, and those that cheap screens find worst."""
    if draws.shape[2] <= always + _MOST_TESTED:
        return np.arange(draws.shape[2])
    scores = np.empty((2, draws.shape[2]))
    for start in range(0, draws.shape[2], 2000):
        part = draws[..., start : start + 2000]
        part = part - part.mean(axis=(0, 1))
        variance = np.einsum("cdk,cdk->k", part, part) + 1e-300
        scores[0, start : start + 2000] = (
            np.einsum("cdk,cdk->k", part[:, 1:], part[:, :-1]) / variance
        )
        scores[1, start : start + 2000] = (
            part.mean(axis=1).var(axis=0) + part.std(axis=1).var(axis=0)
        ) / variance
    return np.union1d(np.arange(always), np.argsort(-scores, axis=1)[:, : _MOST_TESTED // 2])


def diagnose(draws: np.ndarray, diverging: np.ndarray | None, always: int) -> dict[str, float]:
    """`draws` is by (chain, draw, variable)."""
    found = {"divergences": 0.0 if diverging is None else float(diverging.sum())}
    tested = np.moveaxis(draws[..., _suspects(draws, always)], -1, 0)
    if not len(tested):
        return found
    halves = (
        tested
        if len(draws) > 1
        else tested[..., : draws.shape[1] // 2 * 2].reshape(len(tested), 2, -1)
    )
    with np.errstate(all="ignore"):
        return found | {
            "r_hat": float(np.max(arviz.rhat(halves))),
            "ess_bulk": float(np.min(arviz.ess(tested, method="bulk"))),
            "ess_tail": float(np.min(arviz.ess(tested, method="tail", prob=(0.05, 0.95)))),
            "variables": float(draws.shape[2]),
        }


def doubts(found: dict[str, float], total: int) -> list[str]:
    """What is wrong with `total` draws, with advice."""
    reasons = []
    if found["divergences"] > MOST_DIVERGENT * total:
        reasons.append(
            f"{found['divergences']:.0f} of {total} draws diverged. Raise target_accept, or use "
            "tighter priors on the spreads."
        )
    if "r_hat" not in found:
        return reasons
    highest, lowest = limits(int(found["variables"]))
    if not found["r_hat"] <= highest:
        reasons.append(
            f"The chains disagree (R-hat {found['r_hat']:.3f}). Raise tune and draws; if the "
            "posterior has several modes, use method='smc'."
        )
    if not min(found["ess_bulk"], found["ess_tail"]) >= lowest:
        reasons.append(
            f"The effective sample size is only {min(found['ess_bulk'], found['ess_tail']):.0f}. "
            "Raise draws."
        )
    return reasons
