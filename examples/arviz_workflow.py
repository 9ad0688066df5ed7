"""The Bayesian workflow in PyMC and ArviZ, from the prior predictive to a comparison of models.

Run: python examples/arviz_workflow.py [FOLDER]
"""

import sys
from pathlib import Path

import arviz as az
import pymc as pm

import bayes_ladder as bl
from bayes_ladder.models import sleepstudy

FORMULAS = {
    "one slope": "Reaction ~ Days + (1 | Subject)",
    "a slope each": "Reaction ~ Days + (Days | Subject)",
}
SHARED = ["Intercept", "Days", "sigma", "1|Subject_sigma", "Days|Subject_sigma"]


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    table = sleepstudy.table()
    specs = {name: bl.formula(text) for name, text in FORMULAS.items()}
    model = bl.build(specs["a slope each"], table, "bayes")

    prior = pm.sample_prior_predictive(model=model, random_seed=1)
    lower, upper = prior["prior_predictive"]["Reaction"].quantile([0.05, 0.95]).to_numpy()
    print(f"1. The priors expect 90% of reaction times between {lower:.0f} and {upper:.0f} ms.")
    plots = az.plot_ppc_dist(prior, group="prior_predictive", num_samples=30)
    plots.savefig(folder / "arviz_prior_predictive.png")

    fits = {name: bl.fit(spec, table, "bayes", seed=1) for name, spec in specs.items()}
    idata = fits["a slope each"].idata
    print(f"\n2. The posterior, and whether it mixed:\n\n{az.summary(idata, var_names=SHARED)}")
    print(f"\n{int(idata['sample_stats']['diverging'].sum())} draws diverged.")
    az.plot_trace(idata, var_names=SHARED).savefig(folder / "arviz_traces.png")
    az.plot_energy(idata).savefig(folder / "arviz_energy.png")

    pm.sample_posterior_predictive(
        idata, model=model, extend_inferencedata=True, random_seed=1, progressbar=False
    )
    misses = idata["posterior_predictive"]["Reaction"] - idata["observed_data"]["Reaction"]
    spread = float(misses.std(("chain", "draw")).mean())
    print(f"\n3. A reaction time is predicted with a standard deviation of {spread:.0f} ms.")
    az.plot_ppc_dist(idata, num_samples=30).savefig(folder / "arviz_posterior_predictive.png")

    # The subjects' own priors are the model's structure, so only the top level is scaled.
    top = [name for name, x in idata["log_prior"].data_vars.items() if "Subject" not in x.dims]
    sensitivity = az.psense_summary(idata, var_names=SHARED, prior_var_names=top)
    print(f"\n4. How much the priors matter:\n\n{sensitivity}")

    comparison = az.compare({name: fit.idata for name, fit in fits.items()})
    print(f"\n5. Which model predicts a left-out day better:\n\n{comparison.to_string()}")

    idata.to_netcdf(folder / "arviz_sleepstudy.nc")
    print(f"\nThe pictures and the draws are in {folder}.")


if __name__ == "__main__":
    main()
