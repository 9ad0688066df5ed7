"""The command line's commands and options. Anything heavy is imported inside a command."""

import importlib
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import bayes_ladder as bl
from bayes_ladder import models
from bayes_ladder.cli import output, paths
from bayes_ladder.errors import SpecError, listed, warn

app = typer.Typer(
    help="Fit one hierarchical model by ML, MAP, ML-II, MAP-II and full Bayes, and see which of "
    "those five stairs is enough.",
    add_completion=False,
    rich_markup_mode=None,  # so that the brackets in a formula or a path stay as they are
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


TableFile = Annotated[
    Path, Argument(metavar="FILE", help="A CSV, TSV, Parquet or Excel table.", show_default=False)
]
Stairs = Annotated[
    str, _option("LIST", "Numbers or names, such as 3,5 or ml2,bayes or 1-4. Default: all five.")
]
Seed = Annotated[int | None, _option("N", "Makes the draws repeatable.")]
Prob = Annotated[float, _option("P", "Probability of the intervals in CSV and JSON. Default: 0.9.")]
Out = Annotated[Path | None, _option("FILE.csv", "Write a row for each group and stair.")]
Report = Annotated[Path | None, _option("FILE.html", "Write a page with the verdict and pictures.")]
Save = Annotated[Path | None, _option("FILE.nc", "Save the result, for predict or ArviZ.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
Encoding = Annotated[str | None, _option("NAME", "Encoding of a text file that is not UTF-8.")]
_ALL = "1-5"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bayes-ladder {bl.__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def demo(
    name: Annotated[
        str, Argument(metavar="[NAME]", help=f"One of {', '.join(models.NAMES)}.")
    ] = models.NAMES[0],
    stairs: Stairs = _ALL,
    seed: Seed = 1,
    out: Out = None,
    report: Report = None,
    save: Save = None,
    as_json: Json = False,
) -> None:
    """Climb the stairs with a ready-made model and its data."""
    if name.replace("-", "_") not in models.NAMES:
        raise SpecError(f"There is no demo {name!r}. Choose from {listed(models.NAMES, 20)}.")
    paths.check_outputs(out, report, save)
    module = importlib.import_module(f"{models.__name__}.{name.replace('-', '_')}")
    if not as_json:
        print(f"{module.__doc__ or name}".strip(), end="\n\n", flush=True)
    ladder = bl.climb(module.spec, module.table(), _stairs(stairs), seed=seed, through_pymc=False)
    output.deliver(ladder, 0.9, as_json, out, report, save)


@app.command()
def climb(
    file: TableFile,
    formula: Annotated[str | None, _option("TEXT", "Such as 'y ~ x + (x | group)'.")] = None,
    family: Annotated[
        str | None,
        _option(
            "NAME",
            "normal (the default), student_t, bernoulli, binomial, poisson, negative_binomial "
            "or gamma.",
        ),
    ] = None,
    trials: Annotated[str | None, _option("COLUMN", "Each row's number of trials.")] = None,
    se: Annotated[str | None, _option("COLUMN", "Each row's known standard error.")] = None,
    exposure: Annotated[str | None, _option("COLUMN", "Multiplies each row's mean.")] = None,
    offset: Annotated[str | None, _option("COLUMN", "Added on the link's scale.")] = None,
    reml: Annotated[bool, Option("--reml", help="Integrate the coefficients out too.")] = False,
    model: Annotated[
        Path | None, _option("FILE.py", "In place of a formula: Python that defines `spec`.")
    ] = None,
    stairs: Stairs = _ALL,
    seed: Seed = None,
    marginal: Annotated[
        str, _option("ROUTE", "Force conjugate, gaussian, quadrature, laplace or none.")
    ] = "auto",
    draws: Annotated[int | None, _option("N", "Draws in each chain. Default: 1000.")] = None,
    tune: Annotated[int | None, _option("N", "Tuning steps in each chain.")] = None,
    chains: Annotated[int | None, _option("N", "Default: 4.")] = None,
    method: Annotated[
        str | None, _option("NAME", "For stair 5: nuts (the default), laplace, advi, ep or smc.")
    ] = None,
    prob: Prob = 0.9,
    out: Out = None,
    report: Report = None,
    save: Save = None,
    as_json: Json = False,
    encoding: Encoding = None,
) -> None:
    """Fit a model to a file on each stair, and say which is enough."""
    terms = _given(
        family=family, trials=trials, se=se, exposure=exposure, offset=offset, reml=reml or None
    )
    if (formula is None) == (model is None):
        raise SpecError("Give either --formula, such as 'y ~ x + (1 | g)', or --model FILE.py.")
    if model and terms:
        raise SpecError(f"--{next(iter(terms))} goes with --formula. Set it in {model} instead.")
    _check_probability(prob)
    paths.check_outputs(out, report, save, inputs=[file, model])
    spec = paths.spec_from(model) if model else bl.formula(formula or "", **terms)
    if out and not spec.params:
        raise SpecError(
            "--out lists groups, and this model has none. Use --json for its estimates."
        )
    ladder = bl.climb(
        spec, file, _stairs(stairs), marginal, seed, encoding=encoding, through_pymc=False,
        **_given(draws=draws, tune=tune, chains=chains, method=method),
    )  # fmt: skip
    output.deliver(ladder, prob, as_json, out, report, save)


@app.command()
def predict(
    saved: Annotated[
        Path, Argument(metavar="SAVED", help="A result from climb --save.", show_default=False)
    ],
    file: TableFile,
    stair: Annotated[
        str | None, _option("S", "A number or name. Default: the highest that was saved.")
    ] = None,
    target: Annotated[
        str, _option("WHAT", "A new observation (the default), or its true mean: mean.")
    ] = "observation",
    prob: Prob = 0.9,
    quantiles: Annotated[str, _option("LIST", "Further quantiles, such as 0.5,0.99.")] = "",
    observed: Annotated[str | None, _option("COLUMN", "Which response, of several.")] = None,
    unseen: Annotated[
        str, _option("WHAT", "For a group that was not fitted: population (the default) or raise.")
    ] = "population",
    model: Annotated[
        Path | None, _option("FILE.py", "The model again, if it has functions of its own.")
    ] = None,
    out: Annotated[Path | None, _option("FILE.csv", "Write here and print nothing.")] = None,
    as_json: Json = False,
    encoding: Encoding = None,
) -> None:
    """Predict each row of a file from a saved result, as CSV."""
    _check_probability(prob)
    try:
        levels = [float(level) for level in quantiles.replace(",", " ").split()]
    except ValueError:
        raise SpecError(f"--quantiles takes numbers such as 0.5,0.99, not {quantiles!r}.") from None
    paths.check_outputs(out, inputs=[saved, file, model])
    result = bl.load(saved, paths.spec_from(model) if model else None)
    ladder = result if isinstance(result, bl.Ladder) else bl.Ladder({result.stair: result}, {})
    if stair is not None and _stair(stair) not in ladder:
        raise SpecError(f"{saved} has no fit on stair {stair}. It has {listed(ladder)}.")
    fit = ladder[list(ladder)[-1] if stair is None else _stair(stair)]
    for note in fit.notes[:1] if fit.status == "unreliable" else ():
        warn(f"The saved fit is unreliable. {note}")
    rows = fit.predict(
        file, prob, target, levels, observed=observed, unseen=unseen, encoding=encoding
    )
    output.deliver_rows(rows, as_json, out)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_probability(prob: float) -> None:
    if not 0 < prob < 1:
        raise SpecError(f"--prob must lie strictly between 0 and 1, such as 0.9, not {prob:g}.")


def _stair(word: str) -> str | int:
    return int(word) if word.isdecimal() else word.lower()


def _stairs(text: str) -> list[str | int]:
    stairs: list[str | int] = []
    for word in text.replace(",", " ").split():
        span = re.fullmatch("([1-5])-([1-5])", word)
        first, last = sorted(map(int, span.groups())) if span else (1, 0)
        stairs += range(first, last + 1) or [_stair(word)]
    return stairs
