"""Parse lme4's formula language into terms. Text is never evaluated as Python."""

import itertools
import math
import re
from dataclasses import dataclass, field

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Col, Const, Expr, is_op, walk
from bayes_ladder.spec.formulas.arithmetic import COMPARISONS, Arithmetic
from bayes_ladder.spec.formulas.functions import BASES, CODINGS, grouping_column, numeric
from bayes_ladder.spec.formulas.tokens import Token

MAX_LENGTH = 20_000
MAX_TERMS = 2_000

_COUNTS = ("cbind", "p", "prop", "proportion")
_LOGIC = (*COMPARISONS, "&", "!")
_ONLY_ADDED = "A group term or offset can only be added, as in x + (1 | g)"

# A factor is its name and its expression; a term is the factors that interact in it.
Factor = tuple[str, Expr]
Interaction = tuple[Factor, ...]


@dataclass
class Terms:
    """A sum of terms. `intercept` is None until a 0, 1 or -1 has decided it.

    As in R, the last of those decides, however deep in brackets it stands.
    """

    terms: list[Interaction] = field(default_factory=list)
    intercept: bool | None = None
    bars: list["Bar"] = field(default_factory=list)
    offsets: list[Expr] = field(default_factory=list)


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


def parse(text: str) -> Parsed:
    if not isinstance(text, str):
        raise SpecError(f"A formula is text such as 'y ~ x + (1 | g)', not {text!r}.")
    if len(text) > MAX_LENGTH:
        raise SpecError(
            f"The formula has {len(text):,} characters and the limit is {MAX_LENGTH:,}. "
            "For very many covariates, write the spec by hand with col([...]) @ beta."
        )
    parsed = _Parser(text).formula()
    return _Parser(text, columns=["pi"]).formula() if _has_pi_as_column(parsed) else parsed


def _has_pi_as_column(parsed: Parsed) -> bool:
    """Whether the formula uses pi by itself somewhere, where the number would make no sense."""
    sums = [parsed.fixed, *(bar.effects for bar in parsed.bars)]
    factors = [expr for terms in sums for term in terms.terms for _, expr in term]
    for expr in (parsed.response, *factors):
        parts = list(walk(expr))
        is_number = not any(isinstance(part, Col) for part in parts)
        if expr == Col("pi") or (is_number and Const(math.pi) in parts):
            return True
    return False


class _Parser(Arithmetic):
    """Recursive descent over terms, from the operator that binds least."""

    def formula(self) -> Parsed:
        response, trials = self.response()
        self.expect("~")
        right = self.sum()
        if self.next.kind != "end":
            hint = "join terms with +"
            if self.next.is_symbol("|", "||"):
                hint = "group terms go in brackets, as in (1 | g)"
            elif self.next.is_symbol(*_LOGIC, "%%", "%/%"):
                hint = "comparisons and arithmetic go in I(...)"
            self.fail(f"Unexpected {self.next.text!r}; {hint}")
        fixed = Terms(right.terms, right.intercept)
        return Parsed(response, trials, fixed, right.bars, list(dict.fromkeys(right.offsets)))

    def response(self) -> tuple[Expr, Expr | None]:
        """The response, and the trials if it is a pair of counts."""
        token = self.next
        if not self.calling(*_COUNTS):
            expr = self.expression()
            return expr if is_op(expr, *CODINGS) else self.built(token, numeric, expr), None
        self.place += 2
        successes = self.value()
        self.expect(",")
        other = self.value()
        self.expect(")")
        return successes, successes + other if token.text == "cbind" else other

    def sum(self) -> Terms:
        result = self.product()
        while sign := self.take("+", "-"):
            token, part = self.next, self.product()
            result = self.added(result, part) if sign == "+" else self.less(result, part, token)
        return result

    def added(self, left: Terms, right: Terms) -> Terms:
        terms, intercept = self.distinct(left.terms + right.terms), _last_word(left, right)
        return Terms(terms, intercept, left.bars + right.bars, left.offsets + right.offsets)

    def less(self, left: Terms, right: Terms, token: Token) -> Terms:
        removed = set(map(frozenset, self.plain(right, token)))
        terms = [term for term in left.terms if frozenset(term) not in removed]
        intercept = left.intercept if right.intercept is None else not right.intercept
        return Terms(terms, intercept, left.bars, left.offsets)

    def plain(self, part: Terms, token: Token) -> list[Interaction]:
        if part.bars or part.offsets:
            self.fail(_ONLY_ADDED, token)
        return part.terms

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

    def joined(self, token: Token, first: Terms, second: Terms) -> Terms:
        """Two sums under one of the operators that make interactions."""
        left, right = self.plain(first, token), self.plain(second, token)
        match token.text:
            case "*":
                terms = left + right + self.crossed(left, right)
            case "/":
                terms = left + self.crossed(_all_together(left), right)
            case "%in%":
                terms = self.crossed(left, _all_together(right))
            case _:
                terms = self.crossed(left, right)
        return Terms(self.distinct(terms), _last_word(first, second))

    def product(self) -> Terms:
        signs = []
        while self.next.is_symbol("+", "-"):
            signs.append(self.advance())
        result = self.nesting()
        while self.next.is_symbol("*", "/"):
            result = self.joined(self.advance(), result, self.nesting())
        for sign in signs:
            result = self.less(Terms(), result, sign) if sign.text == "-" else result
        return result

    def nesting(self) -> Terms:
        result = self.interaction()
        while self.next.is_symbol("%in%"):
            result = self.joined(self.advance(), result, self.interaction())
        return result

    def interaction(self) -> Terms:
        result = self.power()
        while self.next.is_symbol(":"):
            result = self.joined(self.advance(), result, self.power())
        return result

    def power(self) -> Terms:
        result, token = self.atom(), self.next
        if not self.take("^", "**"):
            return result
        terms = self.plain(result, token)
        if len(terms) < 2:
            self.fail("In a formula ^ crosses terms; for a square write I(x^2)")
        if not re.fullmatch("[1-9]|10", self.next.text):
            self.fail("Expected a whole number from 1 to 10")
        for _ in range(int(self.advance().text) - 1):
            terms = self.distinct(terms + self.crossed(terms, result.terms))
        return Terms(terms, result.intercept)

    def atom(self) -> Terms:
        token, first = self.next, self.place
        if token.kind == "number":
            if float(token.text) not in (0, 1):
                self.fail("The only numbers among terms are 0 and 1; arithmetic goes in I(...)")
            return Terms(intercept=float(self.advance().text) == 1)
        if token.text == "." and token.kind == "other":
            self.fail("A dot does not stand for the other columns here; name them")
        if self.take("("):
            return self.bracketed()
        if self.calling("offset"):
            self.place += 1
            return Terms(offsets=[self.built(token, numeric, self.operand())])
        if token.kind == "name" and not self.calling():  # even one called pi or TRUE
            return self.single(first, Col(self.advance().text))
        return self.single(first, self.operand())

    def single(self, first: int, expr: Expr) -> Terms:
        """The term that began at the token `first`."""
        if not is_op(expr, *CODINGS, *BASES):
            self.built(self.tokens[first], numeric, expr)
        return Terms([((self.spelling(first), expr),)])

    def bracketed(self) -> Terms:
        self.deeper()
        token = self.next
        before_bar = itertools.takewhile(lambda t: not t.is_symbol("|", "||"), self.ahead())
        is_test = any(later.is_symbol(*_LOGIC) for later in before_bar)
        inner = self.single(self.place, self.conjunction()) if is_test else self.sum()
        if bar := self.take("|", "||"):
            self.plain(inner, token)
            inner = Terms(bars=[Bar(inner, by, bar == "|") for by in self.groupings(inner)])
        self.expect(")")
        self.depth -= 1
        return inner

    def groupings(self, effects: Terms) -> list[tuple[str, ...]]:
        token = self.next
        terms = self.plain(self.sum(), token)
        if not effects.terms and effects.intercept is False:
            self.fail("This group term has no effects; write (1 | g) or (0 + x | g)", token)
        if not terms or self.next.is_symbol(*_LOGIC):
            self.fail("After | comes a grouping column, a:b or a/b; a test goes in I(...)", token)
        return [
            tuple(dict.fromkeys(self.built(token, grouping_column, expr) for _, expr in term))
            for term in terms
        ]


def _last_word(first: Terms, second: Terms) -> bool | None:
    return first.intercept if second.intercept is None else second.intercept


def _all_together(terms: list[Interaction]) -> list[Interaction]:
    return [tuple(dict.fromkeys(itertools.chain(*terms)))] if terms else []
