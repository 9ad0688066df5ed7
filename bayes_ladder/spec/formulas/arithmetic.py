"""Parse what stands inside a formula's functions, with R's precedence."""

import inspect
import math
import re
from collections.abc import Callable, Collection
from typing import Any

from bayes_ladder.errors import SpecError, nearest
from bayes_ladder.expressions.tree import Col, Const, Expr, Label, Pi, call, number
from bayes_ladder.spec.formulas import functions
from bayes_ladder.spec.formulas.functions import FALSE, FUNCTIONS, TRUE
from bayes_ladder.spec.formulas.tokens import Cursor, Token

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_CONSTANTS: dict[str, Expr] = {
    **dict.fromkeys(("TRUE", "True"), TRUE),
    **dict.fromkeys(("FALSE", "False"), FALSE),
    "pi": Pi(math.pi),
    "np.pi": Const(math.pi),
}
# T and F are often columns, so they are truth values only as these arguments.
_SWITCHES, _SHORT = ("raw", "center", "scale"), {Col("T"): TRUE, Col("F"): FALSE}
_LONGEST_RANGE = 1000


class Arithmetic(Cursor):
    """Recursive descent, from the operator that binds least to the one that binds most."""

    def __init__(self, text: str, columns: Collection[str] = ()) -> None:
        """The names in `columns` hide the constants that have them."""
        super().__init__(text)
        self.constants = {name: x for name, x in _CONSTANTS.items() if name not in columns}

    def built[T](self, token: Token, make: Callable[..., T], *args: Any, **named: Any) -> T:
        """`make(...)`, with any complaint of its pointed at `token`."""
        try:
            return make(*args, **named)
        except SpecError as error:
            self.fail(str(error), token)

    def value(self) -> Expr:
        """An expression that gives one number in each row."""
        return self.built(self.next, functions.numeric, self.expression())

    def expression(self) -> Expr:
        return self.chain({"|": "or"}, self.conjunction)

    def conjunction(self) -> Expr:
        return self.chain({"&": "and"}, self.negation)

    def negation(self) -> Expr:
        token = self.next
        if not self.take("!"):
            return self.comparison()
        self.deeper()
        inner = self.negation()
        self.depth -= 1
        return self.built(token, functions.arithmetic, "not", inner)

    def comparison(self) -> Expr:
        left, token = self.addition(), self.next
        if not self.take(*COMPARISONS):
            return left
        result = self.built(token, functions.compare, token.text, left, self.addition())
        if self.next.is_symbol(*COMPARISONS):
            self.fail("Comparisons cannot be chained; join them with &, as in x > 1 & x < 5")
        return result

    def addition(self) -> Expr:
        return self.chain({"+": "add", "-": "sub"}, self.ratio)

    def ratio(self) -> Expr:
        return self.chain({"*": "mul", "/": "div"}, self.membership)

    def membership(self) -> Expr:
        left = self.chain({"%%": "mod", "%/%": "floor_divide"}, self.sequence)
        token = self.next
        if not self.take("%in%"):
            return left
        return self.built(token, functions.compare, "%in%", left, self.sequence())

    def chain(self, operators: dict[str, str], operand: Callable[[], Expr]) -> Expr:
        result, depth = operand(), self.depth
        while self.next.is_symbol(*operators):
            token = self.advance()
            self.deeper()
            name = operators[token.text]
            result = self.built(token, functions.arithmetic, name, result, operand())
        self.depth = depth
        return result

    def sequence(self) -> Expr:
        left, token = self.signed(), self.next
        if not self.take(":"):
            return left
        first, last = number(left), number(self.signed())
        if first is None or last is None or not abs(last - first) < _LONGEST_RANGE:
            self.fail(
                "Inside a function, : makes a short range such as 1:3; multiply with *", token
            )
        step = 1 if last >= first else -1
        return call("c", *(first + step * i for i in range(int(abs(last - first)) + 1)))

    def signed(self) -> Expr:
        self.deeper()
        token = self.next
        if sign := self.take("-", "+"):
            result = self.built(token, functions.numeric, self.signed())
            if sign == "-":
                value = number(result)
                result = -result if value is None or isinstance(result, Pi) else Const(-value)
        else:
            result = self.operand()
            if self.take("^", "**"):
                result = self.built(token, functions.arithmetic, "pow", result, self.signed())
        self.depth -= 1
        return result

    def operand(self) -> Expr:
        if bracket := self.take("(", "{"):
            inner = self.expression()
            self.expect(")" if bracket == "(" else "}")
            return inner
        if self.calling():
            return self.function()
        if self.next.kind not in ("name", "quoted", "number", "text"):
            self.fail("Expected a column's name; put `backquotes` around odd names")
        token = self.advance()
        if token.kind == "number":
            return Const(float(token.text))
        if token.kind == "text":
            return Label(re.sub(r"""\\([\\"'])""", r"\1", token.text[1:-1]))
        if token.kind == "name" and token.text in self.constants:
            return self.constants[token.text]
        return Col(token.text)

    def function(self) -> Expr:
        token = self.advance()
        name = token.text.removeprefix("np.")
        if name not in FUNCTIONS:
            known = nearest(name, [*FUNCTIONS, "offset"])
            self.fail(f"{token.text}() cannot be used here; formulas know {known}", token)
        args, named = self.arguments()
        signature = inspect.signature(FUNCTIONS[name])
        try:
            given = signature.bind(*args, **named)
        except TypeError:
            takes = [
                "..." if part.kind is part.VAR_POSITIONAL else part.name
                for part in signature.parameters.values()
            ]
            self.fail(f"The arguments do not fit {name}({', '.join(takes)})", token)
        for key in set(_SWITCHES) & set(given.arguments):
            given.arguments[key] = _SHORT.get(given.arguments[key], given.arguments[key])
        return self.built(token, FUNCTIONS[name], *given.args, **given.kwargs)

    def arguments(self) -> tuple[list[Expr], dict[str, Expr]]:
        args: list[Expr] = []
        named: dict[str, Expr] = {}
        self.expect("(")
        while True:
            if self.name_before("="):
                key = self.advance()
                if key.text in named:
                    self.fail(f"The argument {key.text} is given twice", key)
                self.expect("=")
                named[key.text] = self.expression()
            else:
                args.append(self.expression())
            if not self.take(","):
                self.expect(")")
                return args, named
