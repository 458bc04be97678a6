"""Cassandra's .POMDP and .MDP files as environments. docs/pomdp-files.md gives the format."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import compress, product
from math import prod
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from vemodels._support.arrays import PROBABILITY_TOLERANCE
from vemodels.environments.exact import POMDPEnv, TabularEnv
from vemodels.environments.readers.cassandra.tokens import KEYWORDS, BadFile, Token, Tokens
from vemodels.environments.wrappers.last_action import fold_last_action
from vemodels.errors import InputError, check_discount, check_path
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_size

MAX_ENTRIES = 10_000_000  # Of a table's nonzero entries, and of the outcomes (a, s, s′, o).
MAX_COUNT = 1_000_000  # Of states, of actions and of observations.
MAX_PAIRS = 5_000_000


def read_pomdp(
    path: str | PathLike[str], *, discount: float | None = None
) -> "POMDPFile | TabularEnv":
    """Read a .POMDP or .MDP file as it stands. No state is guessed to be terminal.

    Args:
        path: a file in Cassandra's format. Its contents, not its suffix, say whether it is an MDP.
        discount: γ, to replace the file's own. It is required if the file has none, or has 1.

    Returns:
        The task, with its exact `pomdp` or `mdp`. An MDP comes back as a `TabularEnv`.
    """
    try:
        with check_path(path).open(encoding="utf-8-sig", errors="replace") as lines:
            return _read(Tokens(lines), discount)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except BadFile as error:
        where = f"{path}, line {error.line}" if error.line else path
        raise InputError(f"{where}: {error}") from None


def _read(tokens: Tokens, discount: float | None) -> "POMDPFile | TabularEnv":
    preamble = Preamble(tokens)
    actions, states, seen = preamble.actions, preamble.states, preamble.observations
    tables = {name: _Table(name, actions, states, states) for name in "TR"}
    if seen:
        tables["O"] = _Table("O", actions, states, seen)
        tables["R"] = _Table("R", actions, states, states, seen)
    while tokens.peek().text:
        keyword = tokens.take_keyword(("T", "O", "R"))
        if keyword.text not in tables:
            raise keyword.error("O needs an 'observations:' line before the tables.")
        _read_statement(tokens, keyword, tables[keyword.text], preamble.start)

    transitions = _probabilities(tables["T"], tokens.last_line)
    sensors = _probabilities(tables["O"], tokens.last_line) if seen else None
    rewards = _rewards(tables["R"], transitions, sensors) * (-1 if preamble.costs else 1)
    if discount is None and preamble.discount in (None, 1):
        has = "no discount" if preamble.discount is None else "a discount of 1"
        raise BadFile(0, f"the file has {has}. Give one below 1, as in --discount 0.95.")
    discount = check_discount(preamble.discount if discount is None else discount)
    means = (transitions * rewards).sum(1).reshape(actions.size, -1)
    mdp = MDP(transitions, means, discount, start=preamble.start)
    return POMDPFile(mdp, sensors, rewards, actions, seen) if seen else TabularEnv(mdp)


class Axis(NamedTuple):
    """The states, the actions or the observations."""

    kind: str
    size: int
    indices: dict[str, int]  # Empty if the file gives no names.

    @property
    def names(self) -> list[str]:
        return list(self.indices or map(str, range(self.size)))

    def find(self, token: Token) -> int:
        """The index that a name or number stands for."""
        index = self.indices.get(token.text, token.whole)
        if index is None or index >= self.size:
            declared = f"a name from the {self.kind}s line, or " if self.indices else ""
            advice = f"Give {declared}0 to {self.size - 1}."
            raise token.error(f"{token} is not a known {self.kind}. {advice}")
        return index


class Preamble:
    """What a file declares before its first T, O or R. An MDP has no `observations`."""

    def __init__(self, tokens: Tokens) -> None:
        self.discount: float | None = None
        self.costs = False
        axes: dict[str, Axis] = {}
        given: dict[str, list[Token]] = {}
        start_form = ""
        while tokens.peek().text not in ("T", "O", "R", ""):
            keyword = tokens.take_keyword(KEYWORDS)
            if keyword.text == "start" and tokens.peek().text in ("include", "exclude"):
                start_form = tokens.take().text
            if not tokens.accept(":"):
                raise keyword.error(f"expected a colon after {keyword}.")
            if keyword.text in given:
                raise keyword.error(f"{keyword} is given twice. Keep one.")
            if not (words := tokens.words()):
                raise keyword.error(f"{keyword} has no value.")
            given[keyword.text] = words
            if keyword.text in ("states", "actions", "observations"):
                axes[keyword.text] = _axis(keyword, words)
            elif keyword.text != "start":
                self._set(keyword.text, *words)
        for needed in ("states", "actions"):
            if needed not in axes:
                raise tokens.peek().error(f"'{needed}:' must come before the tables.")
        self.states, self.actions = axes["states"], axes["actions"]
        self.observations = axes.get("observations")
        if self.states.size * self.actions.size > MAX_PAIRS:
            raise given["actions"][0].error(
                f"{self.states.size:,} states × {self.actions.size:,} actions is past the limit of "
                f"{MAX_PAIRS:,} pairs. Use a smaller model."
            )
        self.start = _start(given.get("start", []), start_form, self.states)

    def _set(self, keyword: str, word: Token, *extra: Token) -> None:
        if extra:
            raise extra[0].error(f"expected a keyword and a colon, but found {extra[0]}.")
        if keyword == "discount":
            self.discount = word.number("a discount such as 0.95")
            if not 0 <= self.discount <= 1:
                raise word.error(f"the discount must be from 0 to 1, not {word}.")
        elif word.text in ("reward", "rewards", "cost"):
            self.costs = word.text == "cost"
        else:
            raise word.error(f"values must be reward or cost, not {word}.")


def _axis(keyword: Token, words: list[Token]) -> Axis:
    kind = keyword.text.removesuffix("s")
    counted = len(words) == 1 and words[0].is_number
    size = words[0].whole if counted else len(words)
    if size is None or not 0 < size <= MAX_COUNT:
        raise keyword.error(
            f"the number of {kind}s must be a whole number from 1 to the limit of {MAX_COUNT:,}, "
            f"not {words[0] if counted else size}."
        )
    indices: dict[str, int] = {}
    for word in [] if counted else words:
        # A name that is another entry's index would make every later mention ambiguous.
        if not re.fullmatch(r"[\w-]+", word.text) or word.whole not in (None, len(indices)):
            raise word.error(
                f"{word} is not a valid {kind} name. Give one count, or names made of letters, "
                "digits, - and _ that are not plain numbers, with spaces between them."
            )
        if word.text in indices:
            raise word.error(f"two {kind}s are named {word}. Rename one.")
        indices[word.text] = len(indices)
    return Axis(kind, size, indices)


def _start(words: list[Token], form: str, states: Axis) -> np.ndarray:
    texts = [word.text for word in words]
    if (not form and texts in ([], ["uniform"])) or (form != "exclude" and texts == ["*"]):
        return np.full(states.size, 1 / states.size)
    one_state = len(words) == 1 and words[0].whole is not None and words[0].whole < states.size
    if not form and not one_state and words[0].is_number:
        start = np.array([w.number("a probability", probability=True) for w in words])
        if len(start) != states.size or abs(start.sum() - 1) > PROBABILITY_TOLERANCE:
            raise words[0].error(
                f"start needs a state, or {states.size} probabilities that sum to 1, but has "
                f"{len(start)} that sum to {start.sum():.6g}."
            )
        return start / start.sum()
    listed = np.zeros(states.size, dtype=bool)
    listed[[states.find(word) for word in words]] = True
    chosen = ~listed if form == "exclude" else listed
    if not chosen.any():
        raise words[0].error("start excludes every state. Leave at least one.")
    return chosen / chosen.sum()


class POMDPFile(POMDPEnv):
    """A file's POMDP. `mdp` and `num_observations` are the file's own.

    `pomdp` is dense, and is built on first use. Where observations depend on the action, it has
    more states than the file and one more observation: see `fold_last_action`.
    """

    def __init__(
        self, mdp: MDP, sensors: csr_array, rewards: csr_array, actions: Axis, seen: Axis
    ) -> None:
        self.mdp, self._sensors, self._rewards = mdp, sensors, rewards
        self._actions, self._seen = actions, seen
        self.num_observations = sensors.shape[1]
        first_action = sensors[np.arange(sensors.shape[0]) % mdp.num_states]
        self._senses_action = bool(abs(sensors - first_action).max() > 1e-12)
        self._set_up(mdp.num_actions, self.num_observations + self._senses_action, None)

    def with_discount(self, discount: float) -> Self:
        changed = copy(self)
        changed.mdp = self.mdp.with_discount(discount)
        vars(changed).pop("pomdp", None)
        return changed

    @cached_property
    def pomdp(self) -> POMDP:  # type: ignore[override]
        mdp = self.mdp
        check_size(mdp.num_actions, mdp.num_states, self.num_observations)
        shape = mdp.num_actions, mdp.num_states, -1
        sensors = self._sensors.toarray().reshape(shape)
        names: Any = {"observation_names": self._seen.names, "action_names": self._actions.names}
        if self._senses_action:
            return fold_last_action(mdp, sensors, self._rewards, **names)
        moves, paid = (each.toarray().reshape(shape) for each in (mdp.transitions, self._rewards))
        return POMDP(moves, sensors[0], paid, mdp.discount, start=mdp.start, **names)


class _Table:
    """Entries in which any index may be a wildcard. The last match wins, and other cells are 0.

    An entry costs the same whatever it covers. Entries are grouped by which axes they fix, and
    within a group each is known by its flat position with the other axes at 0.
    """

    def __init__(self, name: str, *axes: Axis) -> None:
        self.name, self.axes, self.shape = name, axes, tuple(axis.size for axis in axes)
        self._strides = [prod(self.shape[axis + 1 :]) for axis in range(len(axes))]
        self._values, self._lines = array("d", [0.0]), array("q", [0])
        self._groups: dict[tuple[bool, ...], Any] = defaultdict(lambda: (array("q"), array("q")))

    def set(self, indices: Sequence[int | None], value: float, line: int) -> None:
        """Write `value` wherever `indices` fit. None is a wildcard, and so is each later axis."""
        _check_entries(len(self._values), f"entries in {self.name}", line)
        padded = [*indices, *[None] * (len(self.shape) - len(indices))]
        keys, entries = self._groups[tuple(index is not None for index in padded)]
        keys.append(sum(i * stride for i, stride in zip(padded, self._strides, strict=True) if i))
        entries.append(len(self._values))
        self._values.append(value)
        self._lines.append(line)

    def support(self) -> tuple[np.ndarray, ...]:
        """The indices, in order, of the cells that some nonzero entry covers."""
        cells, count, what = [np.zeros(0, dtype=np.int64)], 0, f"nonzero entries in {self.name}"
        for fixed, (keys, entries) in self._groups.items():
            covered = np.unique(np.compress(np.asarray(self._values)[entries], keys))
            free = np.where(fixed, 1, self.shape).tolist()
            _check_entries(count := count + len(covered) * prod(free), what)
            for size, stride in zip(free, self._strides, strict=True):
                covered = (covered[:, None] + stride * np.arange(size)).ravel()
            cells.append(covered)
        return np.unravel_index(np.unique(np.concatenate(cells)), self.shape)

    def values(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(self._values)[self._last_matches(indices)]

    def last_line(self, row: Sequence[int]) -> int:
        """The last line that wrote to a row of the final axis, or 0 if none did."""
        indices = np.broadcast_arrays(*row, np.arange(self.shape[-1]))
        return self._lines[self._last_matches(indices).max()]

    def _last_matches(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        winners = np.zeros(len(indices[0]), dtype=np.int64)
        for fixed, (keys, entries) in self._groups.items():
            on_fixed_axes = compress(zip(indices, self._strides, strict=True), fixed)
            wanted = sum(index.astype(np.int64) * stride for index, stride in on_fixed_axes)
            order = np.argsort(keys, kind="stable")
            ordered = np.asarray(keys)[order]
            last = np.searchsorted(ordered, wanted, side="right") - 1
            found = np.where(ordered[last] == wanted, np.asarray(entries)[order][last], 0)
            winners = np.maximum(winners, found)
        return winners


def _check_entries(count: int, what: str, line: int = 0) -> None:
    if count > MAX_ENTRIES:
        advice = "Use a sparser model."
        raise BadFile(line, f"{count:,} {what} are past the limit of {MAX_ENTRIES:,}. {advice}")


def _read_statement(tokens: Tokens, keyword: Token, table: _Table, start: np.ndarray) -> None:
    """One T, O or R. A row or a matrix is stored as a wildcard 0 and then its nonzero entries."""
    name, line, rest = table.name, keyword.line, list(table.axes)
    indices: list[int | None] = []
    while rest and tokens.accept(":"):
        token = tokens.take_number((axis := rest.pop(0)).indices)
        indices.append(None if token.text == "*" else axis.find(token))
    if not indices:
        raise BadFile(line, f"expected a colon after {keyword}.")
    if len(rest) > 2:
        raise BadFile(line, "R needs at least an action and a state.")
    if not rest:
        table.set(indices, _read_single(tokens, table), line)
        return
    table.set(indices, 0, line)
    if name != "R" and tokens.accept("uniform"):
        table.set(indices, 1 / rest[-1].size, line)
    elif name != "R" and len(rest) == 2 and tokens.accept("identity"):
        if rest[0].size != rest[1].size:
            raise BadFile(line, "identity needs as many observations as states.")
        for state in range(rest[0].size):
            table.set([*indices, state, state], 1, line)
    elif name == "T" and len(rest) == 1 and tokens.accept("reset"):
        for state in np.flatnonzero(start).tolist():
            table.set([*indices, state], start[state], line)
    else:
        what = f"{prod(axis.size for axis in rest):,} numbers for the {name} on line {line}"
        for position in product(*(range(axis.size) for axis in rest)):
            token = tokens.take_number()
            if value := token.number(what, probability=name != "R"):
                table.set([*indices, *position], value, token.line)


def _read_single(tokens: Tokens, table: _Table) -> float:
    has_colon = tokens.accept(":")
    if table.name != "R":
        return tokens.take_number().number("a probability", probability=True)
    # A colon here comes before the value, or before a fourth index that an MDP has kept.
    if has_colon and len(table.axes) == 3 and _has_fourth_index(tokens):
        extra = tokens.take_number()
        if extra.text not in ("*", "0"):
            raise extra.error(f"an MDP has no observation {extra}. Write *.")
    return tokens.take_number().number("a reward")


def _has_fourth_index(tokens: Tokens) -> bool:
    first, second = tokens.peek(), tokens.peek(1)
    if first.text in ("-", "+"):
        return False
    return first.text.startswith(("0-", "0+")) or second.is_number or second.text in ("-", "+")


def _probabilities(table: _Table, last_line: int) -> csr_array:
    """T as [A·S, S] or O as [A·S, O], with its rows checked and renormalised."""
    actions, states, columns = cells = table.support()
    num_actions, num_states, width = table.shape
    rows, values = actions * num_states + states, table.values(cells)
    totals = np.bincount(rows, values, minlength=num_actions * num_states)
    # 0.33333 three times is off by exactly the tolerance, which rounding must not tip over.
    wrong = np.flatnonzero(np.abs(totals - 1) > PROBABILITY_TOLERANCE * (1 + 1e-9))
    if wrong.size:
        action, state = divmod(int(wrong[0]), num_states)
        raise BadFile(
            table.last_line((action, state)) or last_line,
            f"the {table.name} row for action {table.axes[0].names[action]} and state "
            f"{table.axes[1].names[state]} sums to {totals[wrong[0]]:.6g}; it must sum to 1.",
        )
    matrix = csr_array((values / totals[rows], (rows, columns)), (len(totals), width))
    matrix.eliminate_zeros()
    return matrix


def _rewards(table: _Table, transitions: csr_array, sensors: csr_array | None) -> csr_array:
    """R(a, s, s′) as [A·S, S], averaged over o, and read only where T and O allow."""
    possible = transitions.tocoo()
    actions, states = np.divmod(possible.row, transitions.shape[1])
    cells = [actions, states, possible.col]
    if sensors is None:
        means = table.values(cells)
    else:
        arrivals = actions * transitions.shape[1] + possible.col
        _check_entries(np.diff(sensors.indptr)[arrivals].sum(), "outcomes (a, s, s', o)")
        seen = sensors[arrivals].tocoo()
        paid = table.values([*(index[seen.row] for index in cells), seen.col])
        # Averaging about one outcome's reward keeps a reward that ignores o exact.
        base = paid[np.searchsorted(seen.row, np.arange(len(arrivals)))]
        means = base + np.bincount(seen.row, seen.data * (paid - base[seen.row]))
    return csr_array((means, (possible.row, possible.col)), transitions.shape)
