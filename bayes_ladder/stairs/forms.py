"""A PyMC variable whose density, draws and transform are graphs that we built.

PyMC lets a density or a transform see only the variable's own inputs. So everything in the model
that the graphs use is made an input, and `pm.do`, `pm.set_data` and the samplers all follow it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Never

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, graph_replace

from bayes_ladder.errors import SpecError

Graph = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Form:
    """`log_density` and `forward` take the variable's value; `backward` takes the coordinates that
    a sampler moves, and gives the value and log |∂value/∂coordinates|."""

    draw: Any
    start: Any
    log_density: Graph
    forward: Graph | None = None
    backward: Callable[[Any], tuple[Any, Any]] | None = None
    is_proper: bool = True


class Recipe(Transform):
    """A form's graphs with placeholders for their inputs, to be filled in wherever PyMC asks."""

    name = "sampled"

    def __init__(self, form: Form, shape: tuple[int, ...], model: Any) -> None:
        self.is_proper, self.value = form.is_proper, pt.tensor(shape=shape, dtype="float64")
        graphs = {"draw": form.draw, "start": form.start, "logp": form.log_density(self.value)}
        self.coordinates = self.value
        if form.forward and form.backward:
            graphs["forward"] = form.forward(self.value)
            self.coordinates = graphs["forward"].type()
            graphs["backward"], graphs["jacobian"] = form.backward(self.coordinates)
        outputs = [pt.cast(graph, "float64") for graph in graphs.values()]
        self.inputs = _from_model(outputs, model)
        self.slots = [tensor.type() for tensor in self.inputs]
        self.graphs = dict(zip(graphs, graph_replace(outputs, dict(zip(self.inputs, self.slots)))))

    def fill(self, key: str, inputs: Any, given: dict[Any, Any] | None = None) -> Any:
        found = dict(zip(self.slots, inputs)) | (given or {})
        found = {slot: pt.as_tensor(tensor) for slot, tensor in found.items()}
        return graph_replace(self.graphs[key], found, strict=False)

    # A transform's inputs begin with the variable's size.

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.fill("forward", inputs[1:], {self.value: value})

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.fill("backward", inputs[1:], {self.coordinates: value})

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.fill("jacobian", inputs[1:], {self.coordinates: value})


def _from_model(graphs: list[Any], model: Any) -> list[Any]:
    """The model's variables, and the replaceable numbers, that the graphs read directly."""
    named = set(model.named_vars.values())
    return [
        tensor
        for tensor in ancestors(graphs, blockers=named)
        if tensor in named
        or (isinstance(tensor, SharedVariable) and isinstance(tensor.type, pt.TensorType))
    ]


def declare_form(
    name: str, form: Form, shape: tuple[int, ...], **dims: Any
) -> tuple[Any, "Recipe"]:
    """The free variable, in the model on the stack."""
    recipe = Recipe(form, shape, pm.modelcontext(None))
    variable = pm.CustomDist(
        name,
        *recipe.inputs,
        dist=lambda *inputs: pt.specify_shape(recipe.fill("draw", inputs), shape),
        logp=lambda value, *inputs: recipe.fill("logp", inputs, {recipe.value: value}),
        support_point=lambda rv, size, *inputs: recipe.fill("start", inputs),
        ndim_supp=len(shape),
        ndims_params=[tensor.ndim for tensor in recipe.inputs],
        default_transform=recipe if form.forward else None,
        class_name="Prior",
        **dims,
    )
    return variable, recipe


def observe_total(name: str, log_likelihood: Any, why: str) -> None:
    """A likelihood without rows. As a potential, PyMC would predict nothing and not say so."""

    def refuse(*_: Any, **__: Any) -> Never:
        raise SpecError(
            f"PyMC cannot draw data from this model: {why}. Use "
            'bl.build(spec, table, "bayes") with a table of rows, or bl.predictive(fit).'
        )

    pm.CustomDist(
        name, log_likelihood, logp=lambda _, total: total, random=refuse, observed=0.0,
        class_name="Total",
    )  # fmt: skip
