"""Tables in engines give the answers that pandas gives. All data are simulated."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.errors import LadderWarning
from bayes_ladder.reduction.sources import bind_source
from bayes_ladder.tables import engine


def simulated(size=1500, seed=0):
    rng = np.random.default_rng(seed)
    g = np.append(rng.integers(0, 24, size - 3), [24, 25, 25])  # with groups of one and two rows
    effect, slope = rng.normal(size=(2, 26))
    x, z, se = rng.normal(3, 1, size), rng.gamma(3, size=size), rng.uniform(0.5, 2, size)
    n, hours = rng.integers(0, 30, size), rng.gamma(2, size=size) * (rng.random(size) > 0.05)
    p = 1 / (1 + np.exp(-effect[g]))
    y = 10 + 2 * effect[g] + (1 + slope[g]) * x + 3 * (g // 4 % 3) + se * rng.normal(size=size)
    return pd.DataFrame({
        "g": [f"g{i:02}" for i in g], "region": g // 4, "u": np.sin(g), "x": x + se, "z": z, "y": y,
        "arm": rng.choice(["a", "b", "c"], size), "se": np.where(n == 7, np.inf, se), "n": n,
        "k": rng.binomial(n, p), "hours": hours, "events": rng.poisson(4 * p * hours),
        "hit": rng.random(size) < p, "answer": np.where(rng.random(size) < p, "yes", "no"),
    })  # fmt: skip


ROWS = simulated()
MEANS = bl.normal_normal("y", "g")
ENGINES = ["polars", "duckdb", "dask", "parquet", "csv"]


def held_by(kind, rows, folder):
    if kind == "polars":
        return pl.from_pandas(rows).lazy()
    if kind == "duckdb":
        return duckdb.connect().from_df(rows)
    if kind == "dask":
        return dd.from_pandas(rows, npartitions=3)
    for part, start in enumerate(range(0, len(rows), 800)):
        write = getattr(rows.iloc[start : start + 800], f"to_{kind}")
        write(folder / f"part{part}.{kind}", index=False)
    return folder / f"part*.{kind}"


def group_level_model():
    slope, tau = bl.Hyper("slope", bl.Normal(0, 5)), bl.Hyper("tau", bl.HalfNormal(5))
    centre = bl.Hyper("nu", bl.Normal(10, 10)) + slope * bl.col("u")
    theta = bl.Param("theta", bl.Normal(mu=centre, sigma=tau), by="g")
    noise = bl.Hyper("sigma", bl.HalfNormal(5)) * bl.col("z") ** -0.5
    return bl.Spec(bl.Observed("y", bl.Normal(mu=theta, sigma=noise)))


RATE = bl.Param("theta", bl.Gamma(2, bl.Hyper("beta", bl.HalfNormal(5))), by="g")
CHANCE = bl.Param("theta", bl.Beta(2, bl.Hyper("beta", bl.HalfNormal(5))), by="g")
MODELS = {
    "means": MEANS,
    "known errors": bl.normal_normal("y", "g", se="se"),
    "binomial": bl.beta_binomial("k", "n", "g"),
    "bernoulli": bl.beta_binomial("hit", by="g"),
    "labelled": bl.beta_binomial("answer", by="g"),
    "poisson": bl.gamma_poisson("events", "hours", "g"),
    "no exposure": bl.gamma_poisson("events", by="g"),
    "no groups": bl.normal_normal("y"),
    "slopes": bl.formula("y ~ x + log(z) + (x | g)"),
    "nested": bl.formula("y ~ x + u + (1 | region/g)", reml=True),
    "terms": bl.formula("y ~ arm * scale(x) + poly(z, 2) + arm:x:z + (1 | g)"),
    "weighted": bl.formula("y ~ x + (1 | g)", se="se", offset="z"),
    "group level": group_level_model(),
    "scaled exposure": bl.Spec(bl.Observed("events", bl.Poisson(RATE * (2 * bl.col("hours")) * 3))),
    "fixed trials": bl.Spec(bl.Observed("k", bl.Binomial(40, CHANCE))),
}


def priors_of(fit):
    from bayes_ladder.expressions.tree import Const, walk

    args = [arg for variable in fit.spec.variables.values() for arg in variable.prior.args]
    return np.hstack([0, *(part.value for part in walk(*args) if isinstance(part, Const))])


def assert_same(found, wanted, tolerance=2e-5):
    assert found.route == wanted.route
    assert found.status == wanted.status
    assert found.bound.table.count == wanted.bound.table.count
    np.testing.assert_allclose(priors_of(found), priors_of(wanted), rtol=1e-8, atol=1e-10)
    height = "log_likelihood" if found.stair in ("ml", "map") else "log_evidence"
    assert getattr(found, height) == pytest.approx(getattr(wanted, height), abs=1e-6)
    for name, values in wanted.point.items():
        np.testing.assert_allclose(found.point[name], values, rtol=tolerance, atol=tolerance)


def assert_same_frames(found, wanted):
    np.testing.assert_allclose(found.to_numpy(float), wanted.to_numpy(float), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def in_memory():
    fits = {}

    def get(model, stair="ml2"):
        if (model, stair) not in fits:
            fits[model, stair] = bl.fit(MODELS[model], ROWS, stair, seed=1)
        return fits[model, stair]

    return get


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *product(MODELS, ENGINES[:3]),
        *product(["labelled", "binomial", "weighted", "terms"], ENGINES[3:]),
    ],
)
def test_every_engine_reduces_to_the_pandas_answer(model, kind, in_memory, tmp_path):
    found = bl.refit(in_memory(model), held_by(kind, ROWS, tmp_path))
    assert found.bound.table.frequency is not None
    assert found.bound.table.size < len(ROWS) / (1.5 if model == "terms" else 7)
    assert_same(found, in_memory(model))


@pytest.mark.parametrize("stair", ["ml", "map", "map2"])
@pytest.mark.parametrize("model", ["means", "binomial", "poisson", "weighted"])
def test_other_stairs_and_results(model, stair, in_memory):
    wanted = in_memory(model, stair)
    found = bl.fit(MODELS[model], held_by("polars", ROWS, None), stair, seed=1)
    assert_same(found, wanted)
    assert list(found.groups().index) == list(wanted.groups().index)
    assert list(found.groups()["n"]) == list(wanted.groups()["n"])
    assert_same_frames(found.groups(), wanted.groups())
    if stair == "map2":
        new = ROWS[np.isfinite(ROWS.se) & (ROWS.n > 0)].head(5)
        assert_same_frames(found.predict(pl.from_pandas(new).lazy()), wanted.predict(new))


def test_full_bayes_and_the_verdict():
    table = held_by("duckdb", ROWS, None)
    found, wanted = (bl.climb(MEANS, t, seed=1, draws=500, chains=2) for t in (table, ROWS))
    assert "1,500 rows" in str(found["bayes"])
    assert found["bayes"].idata.posterior["theta"].shape == (2, 500, 26)
    mine, theirs = found["bayes"].groups(), wanted["bayes"].groups()
    assert (abs(mine.estimate - theirs.estimate) < 0.1 * theirs.sd).all()


def test_count_likelihoods_keep_every_constant():
    table = held_by("duckdb", ROWS, None)
    totals = ROWS.groupby("g")[["k", "n", "events", "hours"]].transform("sum")
    binomial = stats.binom.logpmf(ROWS.k, ROWS.n, (totals.k / totals.n).fillna(0)).sum()
    poisson = stats.poisson.logpmf(ROWS.events, ROWS.hours * totals.events / totals.hours).sum()
    assert bl.fit(MODELS["binomial"], table, 1).log_likelihood == pytest.approx(binomial, abs=1e-7)
    assert bl.fit(MODELS["poisson"], table, 1).log_likelihood == pytest.approx(poisson, abs=1e-7)


@pytest.mark.parametrize("model", ["binomial", "weighted"])
def test_the_joint_pymc_model_has_the_same_density(model):
    models = [bl.build(MODELS[model], t, "map") for t in (ROWS, held_by("polars", ROWS, None))]
    point = models[0].initial_point()
    wanted, found = (m.compile_logp(mode="FAST_COMPILE")(point) for m in models)
    assert found == pytest.approx(wanted, rel=1e-10)


@pytest.mark.parametrize("model", ["known errors", "poisson", "labelled", "terms"])
def test_update_mixes_reduced_and_plain_rows(model):
    first, second = ROWS.iloc[:900], ROWS.iloc[900:]
    plain = bl.fit(MODELS[model], first, "ml2", seed=1)
    reduced = bl.refit(plain, held_by("polars", first, None))
    wanted, lazy = bl.update(plain, second), held_by("duckdb", second, None)
    for fit, rows in ((reduced, second), (plain, lazy), (reduced, lazy)):
        assert_same(bl.update(fit, rows), wanted)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_eager_tables_keep_their_rows(convert, in_memory):
    found = bl.refit(in_memory("terms"), convert(ROWS))
    assert found.bound.table.frequency is None
    assert_same(found, in_memory("terms"))


@pytest.mark.parametrize("lazy", [False, True])
def test_long_identifiers_stay_apart_beside_a_null(lazy):
    table = pl.DataFrame({"g": [2**60, 2**60 + 1, None] * 2, "y": [1.0, 2, 3, 5, 8, 13]})
    with pytest.warns(LadderWarning):
        bound = bind_source(MEANS, table.lazy() if lazy else table)
    assert list(bound.table.labels["g"].levels) == [2**60, 2**60 + 1]


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask", "parquet", "arrow"])
def test_a_missing_category_is_no_group(kind, tmp_path):
    rows = ROWS.assign(g=pd.Categorical(ROWS.g.mask(ROWS.index == 3)))
    table = held_by("duckdb" if kind == "arrow" else kind, rows, tmp_path)
    with pytest.warns(LadderWarning, match="1 in 'g'"):
        bound = bind_source(MEANS, table.to_arrow_table() if kind == "arrow" else table)
    assert bound.table.count == 1499


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask"])
@pytest.mark.parametrize("apart", [0, 1e9])
def test_a_mean_of_a_billion_spreads(kind, apart):
    rows = ROWS.assign(y=1e9 + apart * ROWS.region + ROWS.x)
    exact = rows.y - 1e9 - apart * ROWS.region  # these subtractions do not round
    sigma = np.sqrt(((exact - exact.groupby(rows.g).transform("mean")) ** 2).mean())
    found = bl.fit(MEANS, held_by(kind, rows, None), "ml")
    assert float(found.point["sigma"]) == pytest.approx(sigma, rel=1e-6)
    np.testing.assert_allclose(
        found.point["theta"] - 1e9 - apart * rows.groupby("g").region.first().to_numpy(),
        exact.groupby(rows.g).mean(),
        atol=2e-6,
    )


@pytest.mark.parametrize(
    ("rows", "stair"),
    [(ROWS.drop_duplicates("g"), "ml2"), (ROWS.assign(y=ROWS.u), "ml")],
    ids=["one row a group", "no scatter"],
)
def test_degenerate_tables_fail_as_in_memory(rows, stair):
    with pytest.raises(bl.FitError) as wanted:
        bl.fit(MEANS, rows, stair)
    with pytest.raises(bl.FitError) as found:
        bl.fit(MEANS, held_by("duckdb", rows, None), stair)
    assert str(found.value) == str(wanted.value)


@pytest.mark.parametrize("kind", ENGINES)
def test_missing_values_are_counted_as_in_memory(kind, tmp_path):
    rows = ROWS.copy()
    rows.loc[:9, "y"], rows.loc[5:11, "g"], rows.loc[[3, 900], "x"] = np.nan, None, np.nan
    rows.loc[11, "z"] = -1.0  # no fault, since the row is left out
    rows.loc[rows.g == "g24", "y"] = np.nan
    with pytest.warns(LadderWarning) as wanted:
        fit = bl.fit(MODELS["slopes"], rows, "ml2")
    with pytest.warns(LadderWarning) as found:
        assert_same(bl.refit(fit, held_by(kind, rows, tmp_path)), fit)
    assert str(found.pop(LadderWarning).message) == str(wanted.pop(LadderWarning).message)


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask", "csv"])
@pytest.mark.parametrize(
    ("model", "column", "value"),
    [("means", "y", np.inf), ("slopes", "z", -2), ("known errors", "se", 0), ("binomial", "k", 99),
     ("poisson", "events", 0.5), ("poisson", "hours", -1)],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_broken_rule_names_the_value(kind, model, column, value, tmp_path):
    rows = ROWS.astype({column: float})
    rows.loc[1000, column] = value
    with pytest.raises(bl.DataError) as wanted:
        bind_source(MODELS[model], rows)
    with pytest.raises(bl.DataError) as found:
        bind_source(MODELS[model], held_by(kind, rows, tmp_path))
    place = f"a row where g is {rows.g[1000]!r}"
    place = f"row 201 of {tmp_path / 'part1.csv'}" if kind == "csv" else place
    assert str(found.value) == str(wanted.value).replace("row 1000", place)


@pytest.mark.parametrize("kind", ["polars", "duckdb", "dask"])
def test_unusable_tables(kind):
    for rows, message in [
        (ROWS.iloc[:0], "no rows"), (ROWS.assign(y=np.nan), "No complete row"),
        (ROWS.assign(y=ROWS.arm), "must hold numbers"), (ROWS.drop(columns="y"), "no column 'y'"),
    ]:  # fmt: skip
        table = held_by(kind, ROWS, None).limit(0) if kind == "duckdb" and rows.empty else None
        with pytest.raises(bl.DataError, match=message):
            bind_source(MEANS, held_by(kind, rows, None) if table is None else table)


@pytest.mark.parametrize("kind", ["polars", "dask"])
def test_a_declared_order_sets_the_baseline(kind):
    rows = ROWS.assign(arm=pd.Categorical(ROWS.arm, ["c", "unused", "a", "b"], ordered=True))
    table = held_by(kind, rows, None)
    if kind == "polars":
        table = table.cast({"arm": pl.Enum(rows.arm.cat.categories)})
    bound = bind_source(bl.formula("y ~ arm + (1 | g)"), table)
    assert bound.spec.variables["arm"].shape == (("a", "b"),)


def test_one_pass_after_a_look_at_the_first_rows():
    reads = []

    def read(part):
        reads.append(part)
        return ROWS.iloc[500 * part : 500 * part + 500]

    bind_source(MODELS["slopes"], dd.from_map(read, range(3), meta=ROWS.iloc[:0]))
    assert sorted(reads) == [0, 0, 1, 2]


@pytest.mark.parametrize("kind", ENGINES)
def test_other_models_collect_the_needed_columns_if_they_fit(kind, tmp_path, monkeypatch):
    spec, table = bl.formula("hit ~ x + (1 | g)", "bernoulli"), held_by(kind, ROWS, tmp_path)
    found, wanted = bind_source(spec, table).table, bind_source(spec, ROWS).table
    assert found.numbers.keys() == wanted.numbers.keys()
    for key, values in wanted.numbers.items():
        np.testing.assert_array_equal(found.numbers[key], values)
    monkeypatch.setattr(engine, "free_memory", lambda: 50_000)
    with pytest.raises(bl.DataError, match="every row in memory: 1,500 rows of 3 columns"):
        bind_source(spec, table)
    assert bind_source(MEANS, table).table.count == 1500
    with pytest.raises(bl.DataError, match="combinations of z"):
        bind_source(bl.normal_normal("y", "z"), table)


def test_pandas_pays_for_no_engine():
    code = (
        "import sys, pandas as pd, bayes_ladder as bl\n"
        "from bayes_ladder.reduction.sources import bind_source\n"
        "bind_source(bl.normal_normal('y', 'g'), pd.DataFrame({'y': [1, 2], 'g': [1, 2]}))\n"
        "print({'duckdb', 'narwhals', 'dask', 'polars', 'psutil'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.fixture
def impatient():
    """By default a worker keeps calling a lost peer for half a minute."""
    with dask.config.set({"distributed.comm.timeouts.connect": "4s"}):
        yield


@pytest.mark.usefixtures("impatient")
def test_a_cluster_gives_the_pandas_answer_even_if_a_worker_is_lost(in_memory, tmp_path):
    from distributed import Client, LocalCluster

    rows, lost = ROWS, str(tmp_path / "lost")

    def read(part, fatal):
        if part == fatal and not Path(lost).exists():
            Path(lost).write_text(str(os.getpid()))
            os._exit(1)
        return rows.iloc[250 * part : 250 * part + 250]

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1",
        dashboard_address=None, local_directory=str(tmp_path),
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )  # fmt: skip
    with cluster, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        for model, fatal in (("binomial", None), ("slopes", 4)):
            table = dd.from_map(read, range(6), fatal=fatal, meta=ROWS.iloc[:0])
            assert_same(bl.refit(in_memory(model), table), in_memory(model))
    assert int(Path(lost).read_text()) in workers - {os.getpid()}
