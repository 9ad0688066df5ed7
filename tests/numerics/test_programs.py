"""The graph interpreter gives what PyTensor gives."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scalar.basic import UnaryScalarOp
from pytensor.tensor.elemwise import Elemwise

import bayes_ladder as bl
from bayes_ladder.numerics.programs import Program

VALUES = np.array([-100.6, -2.5, -1, -0.5, 0, 0.1, 0.5, 1, 1.5, 2.5, 3, 7.9, 120.2])
X, Y = (axis.ravel() for axis in np.meshgrid(VALUES, VALUES))


class Neg(UnaryScalarOp):
    """A user's operation that happens to have the name of one of PyTensor's."""

    def resolve_dtypes(self, input_dtypes):
        return ("float64",), ("float64",)

    def impl(self, x):
        return 3 * x


def whole(x, dtype="int64"):
    return pt.cast(x, dtype)


GRAPHS = {
    **{
        f"cast to {dtype}": lambda x, y, dtype=dtype: pt.cast(x, dtype) * y
        for dtype in ("int64", "int32", "int8", "bool", "float32")
    },
    "integer division": lambda x, y: whole(x) // (abs(whole(y)) + 1),
    "integer remainder": lambda x, y: whole(x) % (-abs(whole(y)) - 2),
    "integer ratio": lambda x, y: whole(x) / (abs(whole(y)) + 3),
    "integer power": lambda x, y: whole(x) ** 3,
    "overflow": lambda x, y: whole(x, "int8") * whole(y, "int8") + whole(x, "int8"),
    "long integers": lambda x, y: (whole(x) + 2**60) % 7,
    "bits": lambda x, y: (whole(x) & whole(y)) + 3 * (whole(x) | 5) + 7 * (~whole(y) ^ whole(x)),
    "float division": lambda x, y: x // (abs(y) + 0.7) + x % -1.3,
    "round to even": lambda x, y: pt.round(x, "half_to_even"),
    "round away": lambda x, y: pt.round(x, "half_away_from_zero"),
    "floor": lambda x, y: pt.floor(x) + 3 * pt.ceil(y) + 9 * pt.trunc(x) + pt.sign(y),
    "single precision": lambda x, y: pt.cast(x, "float32") * pt.cast(y, "float32"),
    "function of an integer": lambda x, y: pt.sqrt(abs(whole(x, "int16"))) * y,
    "comparisons": lambda x, y: 1.0 * (x < y) + 2 * (x >= 0.1) + 4 * pt.neq(x, y) + 8 * (y <= 1),
    "comparison with a cast": lambda x, y: pt.eq(pt.cast(x, "float32"), x),
    "logic": lambda x, y: ((x > 0) & ~(y > 1) | (x < -2)) ^ (y < 0),
    "product of truths": lambda x, y: (x > 0) * (y > 0) - 2.0 * (x > 1),
    "switch on a number": lambda x, y: pt.switch(x, y, -2),
    "switch between integers": lambda x, y: pt.switch(x > y, 7, -3) // 2,
    "switch between truths": lambda x, y: ~pt.switch(x > y, x > 0, y > 0),
    "crossed bounds": lambda x, y: pt.clip(x, y, 1.0),
    "extremes": lambda x, y: pt.maximum(x, whole(y)) * pt.minimum(x > 0, y),
    "undefined": lambda x, y: pt.switch(pt.isnan(pt.log(x)), y, pt.isinf(pt.log(x))),
    "special": lambda x, y: pt.softplus(x) + pt.log1mexp(-abs(y) - 0.1) + pt.tri_gamma(x * x + 1),
    "loop": lambda x, y: pt.grad(pt.gammainc(pt.exp(pt.tanh(x)), 1.5 + pt.tanh(y)).sum(), x),
    "name of another": lambda x, y: Elemwise(Neg())(x),
    "shared": lambda x, y: x * pytensor.shared(2.5),
    "through a vector": lambda x, y: pt.stack([x, y, x * y]).max(axis=0),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_program_gives_pytensors_values(name):
    vectors, scalars = pt.dvectors(2), pt.dscalars(2)
    program = Program(scalars, [GRAPHS[name](*scalars)])
    function = pytensor.function(
        vectors, GRAPHS[name](*vectors), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    with np.errstate(all="ignore"):
        expected = function(X, Y).astype(float)
        np.testing.assert_allclose(program(X, Y)[0] * 1.0, expected, rtol=1e-13)
        grid = program(VALUES, VALUES[:, None])[0] * np.ones((len(VALUES), 1))
        np.testing.assert_allclose(np.broadcast_to(grid, (13, 13)).ravel(), expected, rtol=1e-13)
        one_by_one = [float(program(x, y)[0]) for x, y in zip(X[::7], Y[::7])]
        np.testing.assert_allclose(one_by_one, expected[::7], rtol=1e-13)


@pytest.mark.parametrize("stair", [1, 3])
def test_a_cast_inside_apply_counts(stair):
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, 60)
    table = pd.DataFrame({"x": x, "y": 2 * np.trunc(x) + rng.normal(0, 0.3, 60)})
    mean = bl.apply(lambda b, x: b * whole(x), bl.Param("b", bl.Flat()), bl.col("x"))
    fit = bl.fit(bl.Spec(bl.Observed("y", bl.Normal(mean, 0.3))), table, stair)
    slope = np.trunc(x) @ table.y / (np.trunc(x) ** 2).sum()
    assert float(fit.point.b) == pytest.approx(slope)
    assert fit.predict({"x": [2.9]}, plug_in=True)["mean"][0] == pytest.approx(2 * slope)
