import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder.cli import main

DATA = Path(__file__).parents[1] / "data"
COMMAND = [sys.executable, "-m", "bayes_ladder"]
SLEEP = ["climb", "sleep.csv", "--formula", "Reaction ~ Days + (Days | Subject)"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a folder that holds sleep.csv; give its status, output and errors."""
    shutil.copy(DATA / "sleepstudy.csv", tmp_path / "sleep.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    text, modules = imported("climb", "--help")
    assert "--formula" in text
    assert "typer" in modules
    assert not modules & {"pymc", "pandas", "numpy"}


def test_stair_3_on_an_exact_route_does_without_pymc():
    text, modules = imported(
        "climb", DATA / "dyestuff.csv", "--formula", "Yield ~ (1 | Batch)", "--stairs", 3
    )
    assert "log evidence -163.66" in text  # lme4's figure
    assert not modules & {"pymc", "pytensor", "arviz", "matplotlib"}


def test_the_demo_climbs_all_five_stairs(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    assert "Rubin" in out
    assert "no answer" not in out
    for title in ("1 ML", "2 MAP", "3 ML-II", "4 MAP-II", "5 full Bayes"):
        assert f"\n{title} " in out


def test_a_demo_by_name(run):
    status, out, _ = run("demo", "batting", "--stairs", "ml", "--json")
    assert status == 0
    assert max(row["estimate"] for row in strict(out)["groups"]) == pytest.approx(18 / 45)


def test_climb_writes_what_the_library_gives(run):
    status, out, err = run(*SLEEP, "--stairs", "1,ml2", "--json", "--out", "g.csv", "--prob", 0.8)
    assert (status, err) == (0, "")
    record = strict(out)
    assert record["stairs"]["ml2"]["log_evidence"] == pytest.approx(-875.9697, abs=1e-3)  # lme4
    assert record["stairs"]["ml2"]["summary"]["Days"]["estimate"] == pytest.approx(10.4673, 1e-4)
    written = pd.read_csv("g.csv")
    expected = bl.fit(bl.formula(SLEEP[-1]), "sleep.csv", 3).groups("Days|Subject", 0.8)
    assert list(written) == ["parameter", "by", "label", "stair", *expected]
    assert len(written) == 2 * 2 * 18
    rows = written.query("stair == 'ml2' and parameter == 'Days|Subject' and by == 'Subject'")
    assert rows["label"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(rows[list(expected)], expected, rtol=1e-4, atol=1e-3)
    pd.testing.assert_frame_equal(pd.DataFrame(record["groups"]), written)


def test_cells_and_vector_effects_are_named_in_the_rows(run):
    formula = "angle ~ recipe + (0 + recipe || replicate) + (1 | recipe:temp)"
    assert (
        run("climb", DATA / "cake.csv", "--formula", formula, "--stairs=2", "--out=g.csv")[0] == 0
    )
    written = pd.read_csv("g.csv").set_index(["parameter", "label"])["estimate"]
    fit = bl.fit(bl.formula(formula), DATA / "cake.csv", 2)
    assert written["recipe|replicate[rb]", "n3"] == pytest.approx(
        fit.groups("recipe|replicate").loc[("n3", "rb"), "estimate"]
    )
    assert written["1|recipe:temp", "rb:185"] == pytest.approx(
        fit.groups("1|recipe:temp").loc[("rb", "185"), "estimate"]
    )


def test_predict_from_a_saved_ladder(run):
    assert run(*SLEEP, "--stairs", "2-3", "--save", "fit.nc")[0] == 0
    Path("new.csv").write_text("Subject,Days\ns308,10\nnew,3\ns309,\n")
    status, out, err = run("predict", "fit.nc", "new.csv", "--quantiles", "0.99")
    assert status == 0
    assert err.startswith("warning: 1 row")
    assert err.count("\n") == 1
    rows = pd.read_csv(io.StringIO(out))
    assert list(rows) == ["line", "mean", "lower", "upper", "q0.99"]
    assert rows["line"].tolist() == [2, 3, 4]
    assert rows["mean"][1] == pytest.approx(251.405 + 3 * 10.4673, abs=0.05)
    assert run("predict", "fit.nc", "new.csv", "--quantiles", "0.99", "--out", "rows.csv")[1] == ""
    assert Path("rows.csv").read_text() == out
    lower = strict(run("predict", "fit.nc", "new.csv", "--stair", "2", "--json")[1])
    assert lower[0]["mean"] != pytest.approx(rows["mean"][0])
    assert lower[2] == {"line": 4, "mean": None, "lower": None, "upper": None}
    status, _, err = run("predict", "fit.nc", "new.csv", "--unseen", "raise")
    assert (status, "no group 'new' of 'Subject'" in err) == (1, True)
    assert "has no fit on stair 5" in run("predict", "fit.nc", "new.csv", "--stair", "5")[2]


def test_a_model_file_with_a_function_of_its_own(run):
    Path("model.py").write_text(
        "import pytensor.tensor as pt\nimport bayes_ladder as bl\n"
        "level = bl.Param('level', bl.Flat(), by='Subject')\n"
        "mean = bl.apply(lambda x: pt.mul(x, 2), level)\n"
        "spec = bl.Spec(bl.Observed('Reaction', bl.Normal(mu=mean, sigma=30)))\n"
    )
    assert run("climb", "sleep.csv", "--model=model.py", "--stairs=1", "--save=fit.nc")[0] == 0
    assert "--model" in run("predict", "fit.nc", "sleep.csv")[2]
    rows = pd.read_csv(io.StringIO(run("predict", "fit.nc", "sleep.csv", "--model=model.py")[1]))
    means = pd.read_csv("sleep.csv").groupby("Subject")["Reaction"].transform("mean")
    np.testing.assert_allclose(rows["mean"], means, rtol=5e-3)


def test_labels_stay_text(run):
    labels = ["=1+1", "\x1b[31mred", "[bold]x", "010", "10", "NA"]
    pd.DataFrame({"g": labels, "y": range(0, 60, 10), "s": 1}).to_csv("t.csv", index=False)
    _, out, _ = run("climb", "t.csv", "--formula=y ~ (1|g)", "--se=s", "--stairs=3", "--out=g.csv")
    assert "\x1b" not in out
    assert "\\x1b[31mred" in out
    assert "[bold]x" in out
    written = pd.read_csv("g.csv", dtype=str, keep_default_na=False)["label"]
    assert set(written) == {"'=1+1", *labels[1:]}


def test_json_has_no_bare_infinity(run):
    Path("t.csv").write_text("g,k,n\na,5,10\nb,5,10\nc,5,10\nd,5,10\n")
    Path("model.py").write_text(
        "import bayes_ladder as bl\nspec = bl.beta_binomial(successes='k', trials='n', by='g')"
    )
    record = strict(run("climb", "t.csv", "--model", "model.py", "--stairs", 3, "--json")[1])
    assert record["stairs"]["ml2"]["summary"]["concentration"]["estimate"] == "Infinity"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["clim"], "No such command"),
        (["climb"], "Missing argument"),
        (["climb", "sleep.csv"], "either --formula"),
        (["climb", "absent\x1b.csv", "--formula", "y ~ x"], "Cannot read absent\\x1b.csv"),
        (["climb", "sleep.csv", "--formula", "Reaction ~ Day"], "nearest names are 'Days'"),
        (["climb", "sleep.csv", "--model", "absent.py"], "no file absent.py"),
        (["climb", "sleep.csv", "--model", "broken.py"], "broken.py, line 2: NameError"),
        (["climb", "sleep.csv", "--model", "empty.py"], "must define `spec`"),
        (["climb", "sleep.csv", "--model", "empty.py", "--reml"], "--reml goes with --formula"),
        ([*SLEEP, "--stairs", "6"], "no stair 6"),
        ([*SLEEP, "--seed", "x"], "--seed"),
        ([*SLEEP, "--prob", "90"], "--prob must lie"),
        ([*SLEEP, "--family", "binomal"], "no family"),
        ([*SLEEP, "--stairs", "3", "--encoding", "klingon"], "no encoding"),
        (["demo", "nine_schools"], "'eight_schools'"),
        (["predict", "sleep.csv", "sleep.csv"], "not a saved result"),
        (["predict", "fit.nc", "sleep.csv", "--quantiles", "high"], "--quantiles takes"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, message):
    Path("broken.py").write_text("x = 1\nspec = nothing\n")
    Path("empty.py").touch()
    status, out, err = run(*arguments)
    assert status in (1, 2)
    assert out == ""
    assert err.startswith("error: ")
    assert err.count("\n") == 1
    assert message in err


def test_a_formula_error_points_at_the_place(run):
    _, shown, caret = run("climb", "sleep.csv", "--formula", "y ~ x + ? z")[2].splitlines()
    assert shown[caret.index("^")] == "?"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["--out", "./sleep.csv"], "also an input"),
        (["--save", "link.nc"], "also an input"),
        (["--out", "same", "--report", "same"], "also another output"),
        (["--report", "absent/page.html"], "Cannot write"),
        (["--save", "."], "Cannot write"),
        (["--out", "groups.xlsx"], "writes CSV"),
    ],
)
def test_outputs_are_checked_before_any_work(run, outputs, message, monkeypatch):
    Path("link.nc").symlink_to("sleep.csv")
    monkeypatch.setattr("bayes_ladder.api.climb", lambda *_, **__: pytest.fail("it went on"))
    status, _, err = run(*SLEEP, *outputs)
    assert status == 1
    assert message in err
    assert sorted(path.name for path in Path().iterdir()) == ["link.nc", "sleep.csv"]
    assert Path("sleep.csv").read_bytes() == (DATA / "sleepstudy.csv").read_bytes()


def test_ctrl_c_ends_a_long_fit_quietly(run):
    Path("gap.csv").write_text(Path("sleep.csv").read_text() + ",1,s308\n")
    arguments = ["climb", "gap.csv", *SLEEP[2:], "--stairs=5", "--tune=10000000", "--save=fit.nc"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "left out" in process.stderr.readline()  # so the fit has begun
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1] == ""
        finally:
            process.kill()
    assert process.returncode == 130
    assert sorted(path.name for path in Path().iterdir()) == ["gap.csv", "sleep.csv"]


def test_ctrl_c_while_writing_leaves_the_earlier_file(run, monkeypatch):
    Path("g.csv").write_text("earlier")
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run(*SLEEP, "--stairs", "3", "--out", "g.csv")[0] == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert Path("g.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["g.csv", "sleep.csv"]
