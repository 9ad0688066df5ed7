"""A mean that passes arrays through `apply`, against the same network written in NumPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import bayes_ladder as bl
from bayes_ladder.density.dense_term import DenseTerm
from bayes_ladder.model.bound import bind
from bayes_ladder.routes.choose import Routes

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
RNG = np.random.default_rng(0)
X = np.linspace(-3, 3, 25)
Y = np.sin(1.5 * X) + RNG.normal(0, 0.2, 25)
TABLE = {"x": X, "y": Y, "g": np.arange(25) % 3}


def network(x, slopes, outputs):
    return pt.tanh(x[:, None] * slopes) @ outputs


def declare():
    scale = bl.Hyper("scale", bl.HalfNormal(sigma=2), nominal=1.5)
    noise = bl.Hyper("noise", bl.HalfNormal(sigma=1))
    slopes, outputs = (bl.Param(name, bl.Normal(mu=0, sigma=scale), shape=2) for name in "wv")
    return bl.Spec(
        bl.Observed("y", bl.Normal(mu=bl.apply(network, bl.col("x"), slopes, outputs), sigma=noise))
    )


def log_joint(scale, noise, theta):
    mean = np.tanh(X[:, None] * theta[:2]) @ theta[2:]
    return stats.norm.logpdf(Y, mean, noise).sum() + stats.norm.logpdf(theta, 0, scale).sum()


def slopes_of(f, x, step=1e-5):
    return np.array([(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))])


def awkward():
    """Coordinates measured from a Hyper and from another Param, a positive weight, and groups."""
    centre, scale = (
        bl.Hyper("centre", bl.Normal(mu=0, sigma=1)),
        bl.Hyper("scale", bl.HalfNormal(sigma=2)),
    )
    slopes = bl.Param("w", bl.LogNormal(mu=centre, sigma=0.5), shape=2)
    outputs = bl.Param(
        "v", bl.Normal(mu=bl.apply(lambda w: w - w.mean(), slopes), sigma=scale), shape=2
    )
    level = bl.Param("level", bl.Normal(mu=centre, sigma=scale), by="g")
    mean = bl.apply(network, bl.col("x"), slopes, outputs) + level
    return bl.Spec(bl.Observed("y", bl.StudentT(nu=5, mu=mean, sigma=0.6)))


def squared():
    scale = bl.Hyper("scale", bl.HalfNormal(sigma=2))
    weights = bl.Param("w", bl.Normal(mu=0, sigma=scale), shape=2)
    mean = bl.apply(lambda x, w: x * w[0] + (w**2).sum() / 50, bl.col("x"), weights)
    return bl.Spec(bl.Observed("y", bl.Normal(mu=mean, sigma=1)))


@pytest.fixture(scope="module", params=[declare, awkward, squared])
def route(request):
    return Routes(bind(request.param(), TABLE)).get("laplace")


@pytest.mark.parametrize("spread", [0, 0.5])
def test_derivatives_of_the_joint_density(route, spread):
    joint, n_eta = route.modes.joint, route.bound.layout.n_eta
    assert isinstance(joint.terms[0], DenseTerm)
    vector = spread * np.random.default_rng(1).normal(size=route.bound.layout.size)
    vector[:n_eta] = [0.7, 1.2][:n_eta]
    point, count = joint.at(vector), len(joint.positions)
    assert joint.gradient(point) == pytest.approx(
        slopes_of(lambda v: joint.at(v, 0).value, vector), abs=1e-5
    )
    hessian = slopes_of(lambda v: joint.gradient(joint.at(v)), vector)
    places = joint.pattern.places(*np.indices((count, count)))
    assert -joint.precision(point)[places] == pytest.approx(
        hessian[np.ix_(joint.positions, joint.positions)], abs=1e-5
    )
    direction = (vector + 1) * (joint.index >= 0)
    assert joint.hessian_times(point, direction) == pytest.approx(hessian @ direction, abs=1e-4)
    covariance = np.random.default_rng(2).normal(size=joint.pattern.length)
    trace = slopes_of(lambda v: -(joint.precision(joint.at(v)) * covariance)[places].sum(), vector)
    assert joint.third(point, covariance) == pytest.approx(trace, abs=1e-4)


def test_gradient_of_the_evidence(route):
    eta = np.array([0.7, 1.2][: route.bound.layout.n_eta])
    gradient = route.evaluate(eta)[1]
    assert gradient == pytest.approx(slopes_of(lambda e: route.evaluate(e)[0], eta, 1e-3), rel=1e-3)


def test_stair_two_is_weight_decay():
    fit = bl.fit(declare(), TABLE, 2)
    theta, noise = fit.vector[2:], float(fit.point["noise"])

    def penalised(t):
        return np.append(np.tanh(X[:, None] * t[:2]) @ t[2:] - Y, noise / 1.5 * t)

    starts = np.random.default_rng(0).normal(size=(10, 4))
    best = min(optimize.least_squares(penalised, start).cost for start in starts)
    assert penalised(theta) @ penalised(theta) / 2 == pytest.approx(best, rel=1e-6)
    expected = np.tanh(0.4 * theta[:2]) @ theta[2:]
    assert fit.predict({"x": [0.4]}, plug_in=True)["mean"].item() == pytest.approx(expected)


def test_stair_three_maximises_laplaces_evidence():
    fit = bl.fit(declare(), TABLE, 3)

    def evidence(eta):
        def height(theta):
            return log_joint(*eta, theta)

        top = optimize.minimize(lambda t: -height(t), fit.vector[2:], jac="3-point", tol=1e-9).x
        hessian = slopes_of(lambda t: slopes_of(height, t, 1e-4), top, 1e-4)
        return height(top) - np.linalg.slogdet(-hessian / (2 * np.pi))[1] / 2

    eta = np.array([float(fit.point[name]) for name in ("scale", "noise")])
    assert fit.log_evidence == pytest.approx(evidence(eta), abs=1e-3)
    for change in ([1.1, 1], [0.9, 1], [1, 1.1], [1, 0.9]):
        assert evidence(eta * change) < fit.log_evidence


def test_a_linear_function_has_the_exact_evidence():
    weights = bl.Param("w", bl.Normal(mu=0.5, sigma=2), shape=2)
    mean = bl.apply(lambda x, w: pt.stack([x, x**2], axis=1) @ w, bl.col("x"), weights)
    fit = bl.fit(bl.Spec(bl.Observed("y", bl.Normal(mu=mean, sigma=1))), TABLE, 3)
    design = np.column_stack([X, X**2])
    exact = stats.multivariate_normal(design.sum(axis=1) / 2, np.eye(25) + 4 * design @ design.T)
    assert fit.log_evidence == pytest.approx(exact.logpdf(Y))


def test_too_many_tied_values_are_refused():
    weights = bl.Param("w", bl.Normal(mu=0, sigma=1), shape=2001)
    mean = bl.apply(lambda x, w: x * w.sum(), bl.col("x"), weights)
    with pytest.raises(bl.FitError, match="2,001 values"):
        bl.fit(bl.Spec(bl.Observed("y", bl.Normal(mu=mean, sigma=1))), TABLE, 3)
