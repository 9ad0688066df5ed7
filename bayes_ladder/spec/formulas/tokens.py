"""A formula's text as tokens, and a cursor over them that can point at a mistake."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from bayes_ladder.errors import SpecError

MAX_DEPTH = 30

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)L?"
    r"|(?P<name>(?:[^\W\d]|\.(?=[\w.]))[\w.]*)"
    r"|`(?P<quoted>[^`]+)`"
    r"""|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
    r"|(?P<symbol>\|\||\*\*|[<>=!]=|%in%|%/%|%%|[~+\-*/:^()|,={}<>!&])"
    r"|(?P<other>\S)"
)
_SPACED = ("<", "<=", ">", ">=", "==", "!=", "&", "|", "%in%")


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols

    @property
    def spelling(self) -> str:
        """As it appears in a variable's name, however the formula was spaced."""
        if self.is_symbol(*_SPACED):
            return f" {self.text} "
        return self.text + " " * self.is_symbol(",")


class Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            Token(str(found.lastgroup), found[str(found.lastgroup)], found.start())
            for found in _TOKEN.finditer(text)
        ] + [Token("end", "", len(text))]
        self.place = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def advance(self) -> Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def fail(self, message: str, token: Token | None = None) -> NoReturn:
        start = (token or self.next).start
        left = max(0, start - 50)
        shown = re.sub(r"\s", " ", self.text[left : start + 30])
        raise SpecError(
            f"{message} (character {start + 1})\n  {shown}\n  {' ' * (start - left)}^"
        ) from None

    def take(self, *symbols: str) -> str | None:
        return self.advance().text if self.next.is_symbol(*symbols) else None

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            self.fail(f"Expected {symbol!r} in the formula; put `backquotes` around odd names")

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"The formula nests more than {MAX_DEPTH} deep; compute a column instead")

    def name_before(self, symbol: str) -> bool:
        return self.next.kind == "name" and self.tokens[self.place + 1].is_symbol(symbol)

    def calling(self, *names: str) -> bool:
        return self.name_before("(") and (not names or self.next.text in names)

    def spelling(self, first: int) -> str:
        """The text from the token at `first` up to the cursor."""
        return "".join(token.spelling for token in self.tokens[first : self.place])

    def ahead(self) -> Iterator[Token]:
        """What is left of the present brackets, without what inner brackets hold."""
        level = 0
        for place in range(self.place, len(self.tokens)):
            token = self.tokens[place]
            level += token.is_symbol("(", "{") - token.is_symbol(")", "}")
            if level < 0:
                return
            if level == 0:
                yield token
