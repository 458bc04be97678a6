"""The preamble of a .POMDP or .MDP file: its sizes, names, discount and start."""

import re
from dataclasses import dataclass, field

import numpy as np

from vemodels._support.arrays import PROBABILITY_TOLERANCE
from vemodels.environments.readers.cassandra.tokens import Token, Tokens

MAX_COUNT = 1_000_000
"""The limit on the number of states, of actions and of observations."""
MAX_PAIRS = 5_000_000
"""The limit on the number of state-action pairs."""

KEYWORDS = ("discount", "values", "states", "actions", "observations", "start")
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Axis:
    """The states, the actions or the observations."""

    kind: str
    size: int
    indices: dict[str, int] = field(default_factory=dict)  # Empty if the file gives no names.

    @property
    def names(self) -> list[str]:
        return list(self.indices or map(str, range(self.size)))

    def find(self, token: Token, tokens: Tokens) -> int:
        """The index that a name or number stands for."""
        index = self.indices.get(token.text, token.whole)
        if index is None or index >= self.size:
            declared = f"a name from the {self.kind}s line, or " if self.indices else ""
            raise tokens.error(
                token.line,
                f"{token} is not a known {self.kind}. Give {declared}0 to {self.size - 1}.",
            )
        return index


@dataclass(frozen=True)
class Preamble:
    """What a file declares before its tables."""

    states: Axis
    actions: Axis
    observations: Axis | None  # None in an MDP.
    start: np.ndarray
    discount: float | None
    costs: bool


def read_preamble(tokens: Tokens) -> Preamble:
    """Take every statement before the first T, O or R."""
    given: dict[str, tuple[Token, list[Token]]] = {}
    axes: dict[str, Axis] = {}
    start_form = ""
    while tokens.peek().text not in ("T", "O", "R", ""):
        keyword = take_keyword(tokens, KEYWORDS)
        if keyword.text == "start" and tokens.peek().text in ("include", "exclude"):
            start_form = tokens.take().text
        if not tokens.accept(":"):
            raise tokens.error(keyword.line, f"expected a colon after {keyword}.")
        if keyword.text in given:
            raise tokens.error(keyword.line, f"{keyword} is given twice. Keep one.")
        if not (words := tokens.words()):
            raise tokens.error(keyword.line, f"{keyword} has no value.")
        given[keyword.text] = keyword, words
        if keyword.text in ("states", "actions", "observations"):
            axes[keyword.text] = _axis(keyword, words, tokens)
    for needed in ("states", "actions"):
        if needed not in axes:
            raise tokens.error(tokens.peek().line, f"'{needed}:' must come before the tables.")
    states, actions = axes["states"], axes["actions"]
    if states.size * actions.size > MAX_PAIRS:
        raise tokens.error(
            given["actions"][0].line,
            f"{states.size:,} states × {actions.size:,} actions is past the limit of "
            f"{MAX_PAIRS:,} pairs. Use a smaller model.",
        )
    return Preamble(
        states,
        actions,
        axes.get("observations"),
        _start(given["start"][1] if "start" in given else [], start_form, states, tokens),
        _discount(given["discount"][1], tokens) if "discount" in given else None,
        "values" in given and _costs(given["values"][1], tokens),
    )


def take_keyword(tokens: Tokens, expected: tuple[str, ...]) -> Token:
    """The word that opens a statement, which must be among `expected`."""
    token = tokens.take()
    if token.text in expected:
        return token
    if token.text in KEYWORDS:
        problem = f"{token} must come before the first T, O or R."
    elif token.is_number:
        problem = f"the number {token} is one too many for the statement before it."
    else:
        problem = f"unknown statement {token}. The format has {', '.join(KEYWORDS)}, T, O and R."
    raise tokens.error(token.line, problem)


def _axis(keyword: Token, words: list[Token], tokens: Tokens) -> Axis:
    kind = keyword.text.removesuffix("s")
    counted = len(words) == 1 and words[0].is_number
    size = words[0].whole if counted else len(words)
    if size is None or not 0 < size <= MAX_COUNT:
        raise tokens.error(
            keyword.line,
            f"the number of {kind}s must be a whole number from 1 to the limit of {MAX_COUNT:,}, "
            f"not {words[0] if counted else size}.",
        )
    indices: dict[str, int] = {}
    for word in [] if counted else words:
        # A name that is another entry's index would make every later mention ambiguous.
        if not _NAME.fullmatch(word.text) or word.whole not in (None, len(indices)):
            raise tokens.error(
                word.line,
                f"{word} is not a valid {kind} name. Give one count, or names made of letters, "
                "digits, - and _ that are not plain numbers, with spaces between them.",
            )
        if word.text in indices:
            raise tokens.error(word.line, f"two {kind}s are named {word}. Rename one.")
        indices[word.text] = len(indices)
    return Axis(kind, size, indices)


def _start(words: list[Token], form: str, states: Axis, tokens: Tokens) -> np.ndarray:
    texts = [word.text for word in words]
    if (not form and texts in ([], ["uniform"])) or (form != "exclude" and texts == ["*"]):
        return np.full(states.size, 1 / states.size)
    one_state = len(words) == 1 and words[0].whole is not None and words[0].whole < states.size
    if not form and not one_state and words[0].is_number:
        start = np.array([tokens.number(w, "a probability", probability=True) for w in words])
        if len(start) != states.size or abs(start.sum() - 1) > PROBABILITY_TOLERANCE:
            raise tokens.error(
                words[0].line,
                f"start needs a state, or {states.size} probabilities that sum to 1, but has "
                f"{len(start)} that sum to {start.sum():.6g}.",
            )
        return start / start.sum()
    listed = np.zeros(states.size, dtype=bool)
    listed[[states.find(word, tokens) for word in words]] = True
    chosen = ~listed if form == "exclude" else listed
    if not chosen.any():
        raise tokens.error(words[0].line, "start excludes every state. Leave at least one.")
    return chosen / chosen.sum()


def _discount(words: list[Token], tokens: Tokens) -> float:
    value = tokens.number(_single_word(words, tokens), "a discount such as 0.95")
    if not 0 <= value <= 1:
        raise tokens.error(words[0].line, f"the discount must be from 0 to 1, not {words[0]}.")
    return value


def _costs(words: list[Token], tokens: Tokens) -> bool:
    word = _single_word(words, tokens)
    if word.text not in ("reward", "rewards", "cost"):
        raise tokens.error(word.line, f"values must be reward or cost, not {word}.")
    return word.text == "cost"


def _single_word(words: list[Token], tokens: Tokens) -> Token:
    if len(words) > 1:
        raise tokens.error(words[1].line, f"expected a keyword and a colon, but found {words[1]}.")
    return words[0]
