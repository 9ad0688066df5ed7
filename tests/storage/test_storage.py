import dataclasses
import datetime
import decimal
import json
import shutil
import subprocess
import sys
from pathlib import Path

import arviz as az
import duckdb
import h5py
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import bayes_ladder as bl
from bayes_ladder import budgets
from bayes_ladder.spec.formulas.functions import FUNCTIONS
from bayes_ladder.stairs.record import STAIRS
from bayes_ladder.storage import specs as stored_spec

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1.nc"
SHORT = {"seed": 1, "draws": 200, "chains": 2}
SCHOOLS = bl.normal_normal(y="y", by="school", se="se")

# Short chains are called unreliable, which has no bearing on whether they are stored faithfully.
pytestmark = pytest.mark.filterwarnings("ignore:The fit on stair 5")


def reloaded(result, folder, spec=None):
    bl.save(result, folder / "fit.nc")
    return bl.load(folder / "fit.nc", spec)


def assert_same(loaded, fit, rows, rtol=1e-6):
    """`rtol` allows for inner searches, which start from wherever they last ended."""
    for field in dataclasses.fields(fit.solution):
        np.testing.assert_equal(
            getattr(loaded.solution, field.name), getattr(fit.solution, field.name), field.name
        )
    for name in ("spec", "options", "seconds", "notes"):
        assert getattr(loaded, name) == getattr(fit, name)
    assert loaded.bound.declared == fit.bound.declared
    close = {"rtol": rtol, "atol": rtol}
    xr.testing.assert_allclose(loaded.point, fit.point, **close)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), **close)
    for name in (param.name for param in fit.spec.params if param.by):
        pd.testing.assert_frame_equal(loaded.groups(name), fit.groups(name), **close)
    pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows), **close)
    xr.testing.assert_allclose(loaded.idata.posterior.dataset, fit.idata.posterior.dataset, **close)


CBPP = bl.formula("incidence ~ period + (1 | herd)", "binomial", trials="size")
MODELS = {
    "conjugate": ("eight_schools", SCHOOLS, tuple(STAIRS)),
    "gaussian": ("sleepstudy", bl.formula("Reaction ~ Days + (Days | Subject)"), tuple(STAIRS)),
    "quadrature": (
        "cbpp",
        bl.formula("incidence ~ (1 | herd)", "binomial", trials="size"),
        ("ml2",),
    ),
    "laplace": ("cbpp", CBPP, ("map", "ml2", "map2")),
    "none": ("eight_schools", SCHOOLS, ("bayes",)),
}


@pytest.mark.parametrize("route", MODELS)
def test_loading_changes_nothing_on_any_route_or_stair(route, data, tmp_path):
    name, spec, stairs = MODELS[route]
    table = data(name)
    ladder = bl.climb(spec, table, stairs, route, **SHORT)
    loaded = reloaded(ladder, tmp_path)
    assert tuple(loaded) == stairs
    assert loaded.enough == ladder.enough
    known, (by,) = table.head(3), spec.params[0].by
    more = pd.concat([known, known.assign(**{by: "a new one"})], ignore_index=True)
    for stair, fit in ladder.items():
        assert_same(loaded[stair], fit, known if stair == "ml" else more)
        updated = bl.update(fit, more)
        group = spec.params[0].name
        pd.testing.assert_frame_equal(
            bl.update(loaded[stair], more).groups(group), updated.groups(group), atol=1e-6
        )
        assert_same(reloaded(updated, tmp_path), updated, more)


def test_a_loaded_prior_updates_as_the_closed_form_does(tmp_path):
    spec = bl.Spec(
        bl.Observed("k", bl.Binomial(n=bl.col("n"), p=bl.Param("p", bl.Beta(alpha=4, beta=36))))
    )
    loaded = reloaded(bl.fit(spec, {"k": [1], "n": [4]}, "ml2"), tmp_path)
    found = bl.update(loaded, {"k": [2], "n": [6]}).summary().loc["p"]
    exact = stats.beta(7, 43)
    assert found.tolist() == pytest.approx([exact.mean(), exact.std(), *exact.interval(0.9)])


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("pastes", bl.formula("strength ~ (1 | batch / cask)", reml=True)),
        ("cake", bl.formula("log(angle) ~ recipe * scale(temp) + (1 | replicate)")),
        ("cake", bl.formula("angle ~ poly(temp, 4) + recipe + (1 | recipe:replicate)")),
        ("dyestuff2", bl.formula("Yield ~ (1 | Batch)")),
    ],
)
def test_formulas_keep_their_coding_and_can_be_refitted(name, spec, data, tmp_path):
    table = data(name)
    fit = bl.fit(spec, table, 3, **SHORT)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit, table.tail(4))
    assert bl.refit(loaded, table[2:]).log_evidence == pytest.approx(
        bl.fit(spec, table[2:], 3).log_evidence
    )


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"c"}))
def test_every_function_of_a_formula_can_be_stored(name):
    more = {"ifelse": ", x, 0", "relevel": ", 'b'", "ave": ", g", "pmax": ", 0", "pmin": ", 0"}
    spec, writer = bl.formula(f"y ~ {name}(x{more.get(name, '')})"), stored_spec.SpecWriter()
    place = writer.add(spec)
    assert stored_spec.read_parts(writer.records, ())[place] == spec


DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "text": ["010", "10", "NA"],
    "awkward text": ["", "a\0b\n", "=θ/😀"],
    "integer": [2**62 + 1, -1, 2**62],
    "nullable": pd.array([3, 1, 2], "Int16"),
    "float": [0.1, np.inf, 1 / 3],
    "boolean": [True, False, True],
    "date": list(DAYS.date),
    "time": DAYS + pd.Timedelta(1, "ns"),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "duration": pd.to_timedelta([1, 2.5, -3], "h"),
    "period": pd.period_range("2024Q1", periods=3, freq="Q"),
    "interval": pd.cut([1, 5, 9], [0, 2, 6, 10]),
    "decimal": [decimal.Decimal(x) for x in ("1.10", "2", "3")],
    "ordered": pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True),
    "mixed": [1, "1", 2.5],
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_type_and_order(kind, tmp_path):
    table = pd.DataFrame({"school": LABELS[kind], "y": [1.0, 9.0, 30.0], "se": 2.0})
    fit = bl.fit(SCHOOLS, table, "map", **SHORT)
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(loaded.groups(), fit.groups(), check_exact=True, check_freq=False)
    assert list(map(type, loaded.groups().index)) == list(map(type, fit.groups().index))
    pd.testing.assert_frame_equal(loaded.predict(table), fit.predict(table))
    assert az.from_netcdf(tmp_path / "fit.nc").posterior.indexes["school"].is_unique


@pytest.mark.parametrize("by", ["site/id", "theta", "chain", "draw", "bayes_ladder", " é "])
def test_names_that_netcdf_would_refuse(by, tmp_path):
    table = {"net-rev ($)": [1.0, 2.0, 4.0, 7.0, 9.0, 8.0], by: list("aabbcc")}
    fit = bl.fit(bl.normal_normal(y="net-rev ($)", by=by), table, 4, **SHORT)
    assert_same(reloaded(fit, tmp_path), fit, table)


def test_gaps_in_one_of_two_responses_and_the_note_on_them(tmp_path):
    mu = bl.Param("mu", bl.Normal(mu=0, sigma=3), by="g")
    spec = bl.Spec(*(bl.Observed(name, bl.Normal(mu=mu, sigma=1)) for name in "ab"))
    table = {"g": list("xxyy"), "a": [1, np.nan, 3, np.nan], "b": [np.nan, 2, 4, np.nan]}
    with pytest.warns(bl.LadderWarning, match="left out"):
        fit = bl.fit(spec, table, 3, **SHORT)
    loaded = reloaded(fit, tmp_path)
    assert loaded.notes == fit.notes
    assert loaded.groups()["estimate"].tolist() == pytest.approx(np.array([3, 7]) / (2 + 1 / 9))


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("sleepstudy", bl.formula("Reaction ~ log1p(Days) + (1 | Subject)")),
        ("ships", bl.gamma_poisson(counts="incidents", exposure="service", by="type")),
    ],
)
def test_a_table_reduced_in_an_engine(name, spec, data, tmp_path):
    table = data(name)
    fit = bl.fit(spec, duckdb.connect().from_df(table), 3, **SHORT)
    loaded = reloaded(fit, tmp_path)
    assert loaded.bound.table.frequency is not None
    assert loaded.bound.table.count == len(table)
    assert_same(loaded, fit, table.head(3))
    assert bl.update(loaded, table[:5]).log_evidence == pytest.approx(
        bl.update(fit, table[:5]).log_evidence
    )


@pytest.fixture(scope="module")
def ladder(data):
    return bl.climb(SCHOOLS, data("eight_schools"), **SHORT)


def test_arviz_alone_reads_every_stair(ladder, tmp_path):
    bl.save(ladder, tmp_path / "fit.nc")
    tree = az.from_netcdf(tmp_path / "fit.nc")
    for stair, fit in ladder.items():
        stored = tree if stair == "bayes" else tree[stair]
        pd.testing.assert_frame_equal(az.summary(stored), az.summary(fit.idata))
    assert "theta[school_a]" in az.summary(tree).index
    assert tree.sample_stats["diverging"].dtype == bool


def test_a_stair_without_an_answer_keeps_its_reason(tmp_path):
    spec = bl.normal_normal(y="y", by="g")
    ladder = bl.climb(spec, {"y": [1.0, 2, 4, 8], "g": list("abcd")}, (1, 4), **SHORT)
    assert list(ladder.failures) == ["ml"]
    assert reloaded(ladder, tmp_path).failures == ladder.failures


def test_beyond_the_limit_only_ungrouped_draws_are_stored(data, tmp_path, monkeypatch):
    fit = bl.fit(MODELS["gaussian"][1], data("sleepstudy"), 4, **SHORT)
    ungrouped = fit.idata.posterior.to_dataset().drop_dims(["Subject", "Subject_standard_dim"])
    monkeypatch.setattr(budgets, "MOST_VALUES", 400 * 10)
    loaded = reloaded(fit, tmp_path)
    stored = az.from_netcdf(tmp_path / "fit.nc").posterior.to_dataset()
    xr.testing.assert_equal(stored, ungrouped)
    assert "omitted" in stored.attrs
    xr.testing.assert_allclose(
        loaded.draws("1|Subject", ["s308"]), fit.draws("1|Subject", ["s308"])
    )


def curve(function, sigma=1.0):
    rate = bl.Param("rate", bl.Normal(mu=1, sigma=sigma), by="g")
    return bl.Spec(bl.Observed("y", bl.Normal(mu=bl.apply(function, rate, bl.col("x")), sigma=1)))


def test_a_function_is_supplied_again_and_checked(tmp_path):
    table = {"g": list("aabb"), "x": [1.0, 2, 1, 2], "y": [1.0, 2.5, 0.7, 1.1]}
    fit = bl.fit(curve(lambda r, x: pt.softplus(r * x)), table, "map", **SHORT)
    loaded = reloaded(fit, tmp_path, curve(lambda a, b: pt.softplus(b * a)))
    pd.testing.assert_frame_equal(loaded.predict(table), fit.predict(table))
    for wrong, message in [
        (None, "Supply the spec again"),
        (SCHOOLS, "differs from the saved one"),
        (curve(lambda r, x: pt.softplus(r * x), sigma=2), "differs from the saved one"),
        (curve(lambda r, x: pt.exp(r * x)), "other values"),
    ]:
        with pytest.raises(bl.SpecError, match=message):
            bl.load(tmp_path / "fit.nc", wrong)


def poisson_family(scale=1.0):
    family = bl.ExponentialFamily(
        lambda x: x, lambda t: scale * np.exp(t), lambda x: -special.gammaln(x + 1), discrete=True
    )
    theta = bl.Param("theta", family.prior(2, 1), by="g")
    return bl.Spec(bl.Observed("y", family.likelihood(theta)))


def normal_family(scale=1.0):
    family = bl.ExponentialFamily(
        lambda x: [x, x**2],
        lambda t: scale * t[0] ** 2 * np.exp(t[1]) / 2 - t[1] / 2,
        lambda x: -np.log(2 * np.pi) / 2,
        natural=lambda t: [t[0] * np.exp(t[1]), -np.exp(t[1]) / 2],  # a mean and a log precision
    )
    theta = bl.Param("theta", family.prior([2, 8], 4), by="g", shape=2)
    return bl.Spec(bl.Observed("y", family.likelihood(theta)))


@pytest.mark.parametrize("declare", [poisson_family, normal_family])
def test_an_exponential_family_is_supplied_again_and_checked(declare, tmp_path):
    fit = bl.fit(declare(), {"g": list("aaabbb"), "y": [1, 2, 0, 7, 4, 5]}, "map", **SHORT)
    pd.testing.assert_frame_equal(reloaded(fit, tmp_path, declare()).groups(), fit.groups())
    for wrong, message in [
        (None, "Supply the spec again"),
        (declare(scale=0.9), "other values"),
        (curve(pt.mul), "differs from the saved one"),
    ]:
        with pytest.raises(bl.SpecError, match=message):
            bl.load(tmp_path / "fit.nc", wrong)


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path / "copy.nc"))


def edit(path, change):
    """Rewrite a file, after `change(manifest, arrays)`."""
    tree = xr.load_datatree(path)
    arrays = {name: array.to_numpy() for name, array in tree["bayes_ladder"].data_vars.items()}
    manifest = json.loads(arrays["manifest"].tobytes())
    change(manifest, arrays)
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    tree["bayes_ladder"] = xr.Dataset(
        {name: ([f"{name}{i}" for i in range(x.ndim)], x) for name, x in arrays.items()}
    )
    tree.to_netcdf(path, engine="h5netcdf")


def test_format_1_stays_readable():
    """The file was written by release 0.1.0 and must never be written again."""
    ladder = bl.load(FORMAT_1)
    assert list(ladder) == ["ml", "ml2", "bayes"]
    fit = ladder["ml2"]
    # lme4's figures for sleepstudy by ML, as in reference.json.
    assert fit.log_evidence == pytest.approx(-875.9697, abs=1e-3)
    estimates = fit.summary()["estimate"]
    assert estimates[["Intercept", "Days", "sigma"]].tolist() == pytest.approx(
        [251.405, 10.4673, 25.592], rel=1e-4
    )
    assert fit.spec.variables["Subject_corr"].prior == bl.LKJCorr(eta=2)
    assert list(bl.load(FORMAT_1, spec=MODELS["gaussian"][1])) == list(ladder)
    # Subject 308's own least-squares line.
    assert ladder["ml"].groups("Days|Subject").loc["s308", "estimate"] == pytest.approx(21.7647)
    row = {"Subject": ["s308"], "Days": [10]}
    assert fit.predict(row, plug_in=True)["mean"][0] == pytest.approx(449.64899, rel=1e-6)
    assert ladder["bayes"].point["sigma"] == pytest.approx(25.9043810787, rel=1e-9)


def test_format_2_stays_readable():
    """The figures are those of the fit that wrote the file, which must never be written again."""
    fit = bl.load(FORMAT_1.with_name("format_2.nc"))["map2"]
    assert fit.point["1|Subject_sigma"] == pytest.approx(23.807145)
    row = {"Subject": ["s308"], "Days": [10]}
    assert fit.predict(row, plug_in=True)["mean"][0] == pytest.approx(447.745764)


def test_values_are_found_by_name_and_label_not_by_position(copy):
    def rearrange(manifest, arrays):
        model = manifest["models"][0]
        order, columns = np.arange(len(arrays[manifest["fits"][0]["vector"]])), model["columns"]
        for a, b, width in (("sigma", "Days", 1), ("1|Subject", "Days|Subject", 18)):
            first, second = (columns[name]["start"] + np.arange(width) for name in (a, b))
            order[first], order[second] = second[::-1], first[::-1]
            columns[a], columns[b] = columns[b], columns[a]
        cells = model["groupings"][0]["cells"]
        arrays[cells] = arrays[cells][::-1]
        for fit in manifest["fits"]:
            for name in filter(None, (fit["vector"], fit["draws"])):
                arrays[name] = arrays[name][..., order[: arrays[name].shape[-1]]]

    edit(copy, rearrange)
    for stair, fit in bl.load(FORMAT_1).items():
        xr.testing.assert_equal(bl.load(copy)[stair].point, fit.point)


def test_a_file_cannot_name_a_function_of_its_own(copy):
    def rename(manifest, arrays):
        next(p for p in manifest["models"][0]["parts"] if p["kind"] == "operation")["name"] = "load"

    edit(copy, rename)
    with pytest.raises(bl.DataError, match="damaged"):
        bl.load(copy)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_truncated_file(copy, share):
    copy.write_bytes(copy.read_bytes()[: int(copy.stat().st_size * share)])
    with pytest.raises(bl.DataError, match="cut short or damaged"):
        bl.load(copy)


def test_a_changed_byte_is_noticed(copy):
    content, value = copy.read_bytes(), np.float64(249.56).tobytes()
    assert value in content
    copy.write_bytes(content.replace(value, np.float64(249.57).tobytes()))
    with pytest.raises(bl.DataError, match="damaged"):
        bl.load(copy)


def test_a_newer_file(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["bayes_ladder_format"] = 3
    with pytest.raises(bl.DataError, match=r"has format 3.*Upgrade"):
        bl.load(copy)


def test_foreign_and_missing_files(ladder, tmp_path):
    ladder["bayes"].idata.to_netcdf(tmp_path / "arviz.nc")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["x"] = [1, 2]
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(bl.DataError, match="is not a saved result"):
            bl.load(path)
    for path in (tmp_path, tmp_path / "missing.nc"):
        with pytest.raises(bl.DataError, match="Cannot read"):
            bl.load(path)
    with pytest.raises(bl.SpecError, match="a Fit or a Ladder"):
        bl.save(tmp_path / "fit.nc", ladder)


def test_a_full_disk_leaves_the_earlier_file(copy):
    script = (
        "import resource, sys, bayes_ladder as bl\n"
        "fit = bl.load(sys.argv[1])['bayes']\n"
        "fit.idata\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))\n"
        "bl.save(fit, sys.argv[1])\n"
    )
    done = subprocess.run([sys.executable, "-c", script, copy], capture_output=True, text=True)
    assert done.returncode == 1
    assert "LadderError: Cannot write" in done.stderr.splitlines()[-1]
    assert copy.read_bytes() == FORMAT_1.read_bytes()
    assert list(copy.parent.iterdir()) == [copy]
