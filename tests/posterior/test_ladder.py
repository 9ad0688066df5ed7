"""Ladders, their verdict and their printed form."""

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl


def groups(count, spread, seed=0):
    """Simulated estimates with standard error 1."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"g": range(count), "y": rng.normal(0, np.hypot(1, spread), count), "se": 1.0}
    )


SPEC = bl.normal_normal("y", "g", "se", nominal={"nu": 5, "tau": 0.3})


@pytest.mark.parametrize(
    ("table", "expected"),
    [(groups(30, 100), "ml"), (groups(300, 1), "ml2"), (groups(6, 0.3, seed=4), "bayes")],
    ids=["nothing to pool", "eta is known", "eta is uncertain"],
)
def test_the_verdict_where_it_is_known(table, expected):
    sampled, cheap = bl.climb(SPEC, table, seed=1), bl.climb(SPEC, table, stairs=(1, 2, 3, 4))
    assert sampled.enough == cheap.enough == expected
    assert "importance sampling" in cheap.verdict.sentence
    text = " ".join(repr(sampled).split())
    assert sampled.verdict.sentence in text
    assert "neither far tails nor unseen groups" in text
    assert sampled.verdict.table.loc["map", "moved"]
    assert sampled.summary().index.names == ["stair", "name"]
    pd.testing.assert_frame_equal(sampled.groups().loc["ml2"], sampled[3].groups())


def test_there_is_no_verdict_without_a_trustworthy_posterior(data):
    with pytest.warns(bl.LadderWarning, match="unreliable.*Raise"):
        short = bl.climb(SPEC, groups(30, 1), stairs=(3, 5), draws=20, seed=1)
    assert (short[5].status, short.enough) == ("unreliable", None)
    crossed = bl.formula("r2 ~ (1 | id) + (1 | item)", "bernoulli")
    assert bl.climb(crossed, data("verbagg"), stairs=[3]).enough is None


def test_a_stair_without_an_answer_is_recorded_and_the_climb_goes_on():
    ladder = bl.climb(bl.normal_normal("y", "g"), groups(12, 1), stairs=(1, 3, 4))
    assert list(ladder) == ["map2"]
    assert "shrink" in ladder.failures["ml"]
    assert "cannot separate" in repr(ladder)
    with pytest.raises(bl.FitError, match="no answer on stair 1"):
        ladder[1]
    with pytest.raises(bl.SpecError, match="did not climb"):
        ladder["bayes"]


def test_labels_stay_text_in_a_terminal_and_in_a_notebook():
    table = groups(3, 3).assign(g=["\x1b[31mred", "<script>alert(1)</script>", "$x$"])
    ladder = bl.climb(SPEC, table, stairs=(1, 4))
    for result in (ladder, ladder[4]):
        assert "\x1b" not in repr(result)
        assert r"\x1b[31mred" in repr(result)
        assert "<script>" not in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()


def test_a_conjugate_prior_is_reported_as_pseudo_data():
    spec = bl.beta_binomial("k", "n", priors={"theta": bl.Beta(3.6, 32.4)})
    assert "worth 36 trials at a rate of 0.10" in repr(bl.fit(spec, {"k": [3], "n": [10]}, 3))


def test_printing_keeps_the_digits_that_differ():
    table = groups(4, 5).assign(y=lambda t: t.y + 1e9)
    assert f"{table.y[0]:.1f}"[:11] in repr(bl.fit(SPEC, table, 1))
