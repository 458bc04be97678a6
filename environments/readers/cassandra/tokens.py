"""The tokens of a .POMDP or .MDP file, each with its line for error messages."""

import re
from collections import deque
from collections.abc import Container, Iterable
from math import isfinite
from typing import NamedTuple

from vemodels.errors import InputError

KEYWORDS = ("discount", "values", "states", "actions", "observations", "start")
_TOKEN = re.compile(r"[:*]|[^\s:*]+")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
# A number that touches the sign or the word after it, as in 0-1 and 0identity.
_TOUCHING = re.compile(rf"({_NUMBER.pattern})([-+].*|identity|uniform|reset)", re.ASCII)
_SHOWN = 40


class BadFile(InputError):
    """A fault at a line of the file, or at 0 in the file as a whole."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Token(NamedTuple):
    """A word, number or colon. The end of the file is an empty one."""

    text: str
    line: int

    def __str__(self) -> str:
        if not self.text:
            return "the end of the file"
        return repr(self.text if len(self.text) <= _SHOWN else self.text[:_SHOWN] + "…")

    def error(self, cause: str) -> BadFile:
        return BadFile(self.line, cause)

    @property
    def is_number(self) -> bool:
        return _NUMBER.fullmatch(self.text) is not None

    @property
    def whole(self) -> int | None:
        """The value of a token of plain digits."""
        plain = self.text.isascii() and self.text.isdigit() and len(self.text) <= _SHOWN
        return int(self.text) if plain else None

    def number(self, what: str, *, probability: bool = False) -> float:
        if not self.is_number or not isfinite(value := float(self.text)):
            raise self.error(f"expected {what}, but found {self}.")
        if probability and value < 0:
            raise self.error(f"a probability cannot be negative, as {self} is.")
        return value


class Tokens:
    """A stream that reads only as far as it is asked to look."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = enumerate(lines, 1)
        self._ahead: deque[Token] = deque()
        self.last_line = 1

    def peek(self, offset: int = 0) -> Token:
        while len(self._ahead) <= offset:
            number, line = next(self._lines, (0, ""))
            if not number:
                return Token("", self.last_line)
            if words := _TOKEN.findall(line.partition("#")[0]):
                self._ahead.extend(Token(word, number) for word in words)
                self.last_line = number
        return self._ahead[offset]

    def take(self) -> Token:
        token = self.peek()
        return self._ahead.popleft() if token.text else token

    def take_number(self, names: Container[str] = ()) -> Token:
        """The next token, joined to a detached sign and split from any word that touches it."""
        token = self.take()
        if token.text in names:
            return token
        if token.text in ("-", "+"):
            token = Token(token.text + self.take().text, token.line)
        if not token.is_number and (found := _TOUCHING.fullmatch(token.text)):
            self._ahead.appendleft(Token(found[2], token.line))
            return Token(found[1], token.line)
        return token

    def take_keyword(self, expected: tuple[str, ...]) -> Token:
        if (token := self.take()).text in expected:
            return token
        if token.text in KEYWORDS:
            raise token.error(f"{token} must come before the first T, O or R.")
        if token.is_number:
            raise token.error(f"the number {token} is one too many for the statement before it.")
        choices = ", ".join(KEYWORDS)
        raise token.error(f"unknown statement {token}. Choose from {choices}, T, O and R.")

    def accept(self, text: str) -> bool:
        """Take the next token if it is `text`."""
        return self.peek().text == text and bool(self.take().text)

    def words(self) -> list[Token]:
        """Everything up to the next statement. Only a colon tells a keyword from a name."""
        found = []
        while first := self.peek().text:
            has_form = first == "start" and self.peek(1).text in ("include", "exclude")
            if self.peek(1 + has_form).text == ":":
                break
            found.append(self.take())
        return found
