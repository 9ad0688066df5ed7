"""Parse lme4's formula language into terms. Text is never evaluated as Python."""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from bayes_ladder.errors import SpecError, nearest
from bayes_ladder.spec.expressions import Col, Const, Expr, call, number

MAX_LENGTH = 20_000
MAX_DEPTH = 30
MAX_TERMS = 2_000

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)"
    r"|`(?P<quoted>[^`]+)`|(?P<symbol>\|\||\*\*|[~+\-*/:^()|,={}])|(?P<other>\S)"
)
_PLAIN = ("log", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tanh", "center", "scale")
_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    **{name: (lambda x, name=name: call(name, x)) for name in _PLAIN},
    "log2": lambda x: call("log", x) / math.log(2),
    "log10": lambda x: call("log", x) / math.log(10),
    "standardize": lambda x: call("scale", x),
    "I": lambda x: x * 1.0 if isinstance(x, Col) else x,
}
_CATEGORY = ("C", "factor", "as.factor")
_COUNTS = ("cbind", "p", "prop", "proportion")

# A factor is its name and its expression; a term is the factors that interact in it.
Factor = tuple[str, Expr]
Interaction = tuple[Factor, ...]


@dataclass
class Terms:
    """A sum of terms. `intercept` is None until a 0, 1 or -1 has decided it."""

    terms: list[Interaction] = field(default_factory=list)
    intercept: bool | None = None


@dataclass(frozen=True)
class Bar:
    effects: Terms
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Parsed:
    response: Expr
    trials: Expr | None
    fixed: Terms
    bars: list[Bar]
    offsets: list[Expr]


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    start: int
    end: int


def parse(text: str) -> Parsed:
    if not isinstance(text, str):
        raise SpecError(f"A formula is text such as 'y ~ x + (1 | g)', not {text!r}.")
    if len(text) > MAX_LENGTH:
        raise SpecError(
            f"The formula has {len(text):,} characters and the limit is {MAX_LENGTH:,}. "
            "For very many covariates, write the spec by hand with col([...]) @ beta."
        )
    return _Parser(text).formula()


class _Parser:
    """Recursive descent: `sum` reads terms, and `arithmetic` reads inside a function."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            _Token(str(found.lastgroup), found[str(found.lastgroup)], *found.span())
            for found in _TOKEN.finditer(text)
        ] + [_Token("end", "", len(text), len(text))]
        self.place = self.depth = 0
        self.bars: list[Bar] = []
        self.offsets: list[Expr] = []

    @property
    def next(self) -> _Token:
        return self.tokens[self.place]

    def fail(self, message: str, token: _Token | None = None) -> NoReturn:
        start = (token or self.next).start
        left = max(0, start - 50)
        shown = re.sub(r"\s", " ", self.text[left : start + 30])
        raise SpecError(f"{message} (character {start + 1})\n  {shown}\n  {' ' * (start - left)}^")

    def take(self, *symbols: str) -> str | None:
        if self.next.kind != "symbol" or self.next.text not in symbols:
            return None
        self.place += 1
        return self.tokens[self.place - 1].text

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            self.fail(f"Expected {symbol!r} in the formula; put `backquotes` around odd names")

    def deeper(self, levels: int = 1) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            self.fail(f"The formula nests more than {MAX_DEPTH} deep; compute a column instead")

    def calling(self, *names: str) -> bool:
        is_call = self.next.kind == "name" and self.tokens[self.place + 1].text == "("
        return is_call and (not names or self.next.text in names)

    def formula(self) -> Parsed:
        trials = None
        if self.calling(*_COUNTS):
            counts_failures = self.next.text == "cbind"
            self.place += 2
            response = self.arithmetic()
            self.expect(",")
            other = self.arithmetic()
            self.expect(")")
            trials = response + other if counts_failures else other
        else:
            response = self.arithmetic()
        self.expect("~")
        fixed = self.sum(top=True)
        if self.next.kind != "end":
            hint = "group terms go in brackets, as in (1 | g)" if "|" in self.next.text else ""
            self.fail(f"Unexpected {self.next.text!r}; {hint or 'join terms with +'}")
        return Parsed(response, trials, fixed, self.bars, self.offsets)

    def sum(self, top: bool = False) -> Terms:
        result = Terms()
        sign = self.take("-", "+") or "+"
        while True:
            token, extras = self.next, len(self.bars) + len(self.offsets)
            part = self.product()
            if len(self.bars) + len(self.offsets) > extras and (
                not top or sign == "-" or part.terms
            ):
                self.fail("A group term or offset can only be added, as in x + (1 | g)", token)
            if part.intercept is not None:
                result.intercept = part.intercept == (sign == "+")
            if sign == "+":
                result.terms = self.distinct(result.terms + part.terms)
            else:
                removed = set(map(frozenset, part.terms))
                result.terms = [term for term in result.terms if frozenset(term) not in removed]
            sign = self.take("+", "-") or ""
            if not sign:
                return result

    def distinct(self, terms: list[Interaction]) -> list[Interaction]:
        first: dict[frozenset[Factor], Interaction] = {}
        for term in terms:
            first.setdefault(frozenset(term), term)
        self.limit(len(first))
        return list(first.values())

    def limit(self, count: int) -> None:
        if count > MAX_TERMS:
            self.fail(f"The formula expands to over {MAX_TERMS:,} terms; use fewer interactions")

    def crossed(self, left: list[Interaction], right: list[Interaction]) -> list[Interaction]:
        if not left or not right:
            self.fail("Only columns can interact", self.tokens[self.place - 1])
        self.limit(len(left) * len(right) // 8)
        pairs = itertools.product(left, right)
        return self.distinct([tuple(dict.fromkeys(a + b)) for a, b in pairs])

    def product(self) -> Terms:
        result = self.interaction()
        while symbol := self.take("*", "/"):
            left, right = result.terms, self.interaction().terms
            if symbol == "*":
                terms = left + right + self.crossed(left, right)
            else:
                outer = tuple(dict.fromkeys(itertools.chain(*left)))
                terms = left + self.crossed([outer] if outer else [], right)
            result = Terms(self.distinct(terms))
        return result

    def interaction(self) -> Terms:
        result = self.power()
        while self.take(":"):
            result = Terms(self.crossed(result.terms, self.power().terms))
        return result

    def power(self) -> Terms:
        result = self.atom()
        if self.take("^", "**"):
            if len(result.terms) < 2:
                self.fail("In a formula ^ crosses terms; for a square write I(x^2)")
            order, terms = self.whole_number(), result.terms
            for _ in range(order - 1):
                terms = self.distinct(terms + self.crossed(terms, result.terms))
            return Terms(terms)
        return result

    def whole_number(self) -> int:
        if not re.fullmatch("[1-9]|10", self.next.text):
            self.fail("Expected a whole number from 1 to 10")
        self.place += 1
        return int(self.tokens[self.place - 1].text)

    def atom(self) -> Terms:
        token = self.next
        if token.kind == "number":
            if token.text not in ("0", "1"):
                self.fail("The only numbers among terms are 0 and 1; arithmetic goes in I(...)")
            self.place += 1
            return Terms(intercept=token.text == "1")
        if self.take("("):
            self.deeper()
            inner = self.sum()
            if bar := self.take("|", "||"):
                self.group_term(inner, correlated=bar == "|")
                inner = Terms()
            self.expect(")")
            self.depth -= 1
            return inner
        if self.calling("offset"):
            self.place += 1
            self.offsets.append(self.operand())
            return Terms()
        first = self.place
        expr = self.covariate()
        name = "".join(t.text + " " * (t.text == ",") for t in self.tokens[first : self.place])
        return Terms([((name, expr),)])

    def group_term(self, effects: Terms, correlated: bool) -> None:
        token = self.next
        groups = self.sum()
        if not effects.terms and effects.intercept is False:
            self.fail("This group term has no effects; write (1 | g) or (0 + x | g)", token)
        columns = [[_bare_column(expr) for _, expr in term] for term in groups.terms]
        if not columns or not all(all(names) for names in columns):
            self.fail("After | comes a grouping column, a:b or a/b", token)
        self.bars += [Bar(effects, tuple(names), correlated) for names in columns]

    def covariate(self) -> Expr:
        if self.calling(*_CATEGORY):
            self.place += 1
            token, column = self.next, self.operand()
            if not isinstance(column, Col):
                self.fail("A category is made from one column, as in C(x)", token)
            return call("category", column)
        if self.calling("poly"):
            self.place += 2
            x = self.arithmetic()
            self.expect(",")
            if self.next.text == "degree":
                self.place += 1
                self.expect("=")
            degree = self.whole_number()
            self.expect(")")
            return call("poly", x, degree)
        return self.operand()

    def arithmetic(self) -> Expr:
        return self.chain({"+": "add", "-": "sub"}, self.ratio)

    def ratio(self) -> Expr:
        return self.chain({"*": "mul", "/": "div"}, self.signed)

    def chain(self, operators: dict[str, str], operand: Callable[[], Expr]) -> Expr:
        result, depth = operand(), self.depth
        while symbol := self.take(*operators):
            self.deeper()
            result = call(operators[symbol], result, operand())
        self.depth = depth
        return result

    def signed(self) -> Expr:
        self.deeper()
        if self.take("-"):
            inner = self.signed()
            value = number(inner)
            result = -inner if value is None else Const(-value)
        else:
            result = self.operand()
            if self.take("^", "**"):
                result = result ** self.signed()
        self.depth -= 1
        return result

    def operand(self) -> Expr:
        token = self.next
        if bracket := self.take("(", "{"):
            inner = self.arithmetic()
            self.expect(")" if bracket == "(" else "}")
            return inner
        if self.calling():
            name = token.text.removeprefix("np.")
            if name not in _FUNCTIONS:
                known = nearest(name, [*_FUNCTIONS, *_CATEGORY, "poly", "offset"])
                self.fail(f"{token.text}() cannot be used here; formulas know {known}")
            self.place += 1
            return _FUNCTIONS[name](self.operand())
        if token.kind not in ("name", "quoted", "number"):
            self.fail("Expected a column's name; put `backquotes` around odd names")
        self.place += 1
        return Const(float(token.text)) if token.kind == "number" else Col(token.text)


def _bare_column(expr: Expr) -> str:
    inner = expr.children[0] if getattr(expr, "name", "") == "category" and expr.children else expr
    return inner.name if isinstance(inner, Col) else ""
