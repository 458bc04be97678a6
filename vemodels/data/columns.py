"""A log's own columns, and how one row of them becomes a state or an action."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from vemodels.errors import InputError

STEP_COUNT = "steps taken"  # The column that an episode length adds to the state.
FINEST = 1e-4  # Float32 resolves a range of this relative size into about 1,000 parts.
_NUMBERED = re.compile(r"(?:s|states?|obs|observations?)[_.\[ ]?(\d*)\]?", re.I)
_TRAILING_ZEROS = re.compile(r"(?<=\d)\.0+(?=[,)]|$)")


class StateColumn(NamedTuple):
    """A column of a log's state. In a vector it is one coordinate, or one for each category."""

    name: str
    origin: float = 0.0  # It is subtracted from numbers that are too large for float32 to resolve.
    categories: tuple[str, ...] = ()

    def coordinate_names(self) -> list[str]:
        shifted = f"{self.name} - {self.origin:.15g}" if self.origin else self.name
        return [f"{self.name} is {category}" for category in self.categories] or [shifted]


Columns = tuple[tuple[str, float, tuple[str, ...]], ...]  # A file gives each as a plain tuple.


def origins_of(columns: Columns) -> np.ndarray | None:
    """What is subtracted from each coordinate of a state, [D], or None if nothing is."""
    origins = [origin for _, origin, categories in columns for _ in categories or [0]]
    return np.array(origins) if any(origins) else None


def cells_of(row: Any, names: Sequence[str]) -> list[Any]:
    """The cells of a row in the order of `names`. A dict or a pandas row is read by name."""
    if not hasattr(row, "keys"):
        cells = np.ravel(np.asarray(row, object)).tolist()
        if names and len(cells) != len(names):
            raise InputError(f"The observation needs a value for each of {', '.join(names)}.")
        return cells
    given = {str(key): row[key] for key in row.keys()}  # noqa: SIM118, since a Series has values.
    if getattr(row, "ndim", 1) == 2:  # A data frame's one row.
        if len(row) != 1:
            raise InputError(f"A player takes one row at a time, not {len(row):,}.")
        given = {key: cells.iloc[0] for key, cells in given.items()}
    for key in [key for key, cell in given.items() if names and np.ndim(cell)]:
        given |= {f"{key}[{number}]": cell for number, cell in enumerate(np.ravel(given[key]))}
    if not names:
        numbered = {int(match[1] or 0): key for key in given if (match := _NUMBERED.fullmatch(key))}
        names = [numbered[number] for number in sorted(numbered)] or list(given)
    elif all(map(str.isdecimal, given)) and not given.keys() >= set(names):
        return cells_of(list(given.values()), names)  # This Series has only positions.
    if missing := [name for name in names if name not in given]:
        raise InputError(f"The observation has no {missing[0]}. It needs {', '.join(names)}.")
    return [given[name] for name in names]


def to_vectors(cells: Sequence[Any], columns: Columns) -> np.ndarray:
    """Convert the cells of each column, [B], to states [B, D]."""
    parts = []
    for (name, origin, categories), values in zip(columns, cells, strict=True):
        if categories:
            texts = list(map(str, values))
            part = np.c_[list(map(label_finder(categories), texts))] == np.arange(len(categories))
            if not (is_known := part.any(1)).all():
                raise InputError(
                    f"The policy's log has no {name} called {texts[is_known.argmin()]!r}. It "
                    f"has {', '.join(categories[:12])}."
                )
        else:
            try:
                part = np.asarray(values, float)[:, None] - origin
            except (TypeError, ValueError) as error:
                raise InputError(f"The {name} must be a number ({error}).") from None
        parts.append(part)
    return np.hstack(parts, dtype=np.float32)


def from_vectors(states: np.ndarray, columns: Columns) -> list[np.ndarray]:
    """Convert states [B, D] to the cells of each column, [B]."""
    ends = np.cumsum([len(categories) or 1 for *_, categories in columns])
    return [
        np.take(categories, part.argmax(1)) if categories else part[:, 0].astype(float) + origin
        for (_, origin, categories), part in zip(columns, np.hsplit(states, ends), strict=False)
    ]


def to_label(cells: Sequence[object]) -> str:
    """One label for several cells, such as (3, low)."""
    texts = list(map(str, cells))
    if len(texts) == 1:
        return texts[0]
    return "(" + ", ".join(repr(text) if "," in text else text for text in texts) + ")"


def from_label(label: str) -> Any:
    """The number or the tuple that a label spells, or else its text."""
    if label.startswith("(") and label.endswith(")") and ", " in label:
        cells = re.findall(r"""'[^']*,[^']*'|"[^"]*,[^"]*"|[^, ][^,]*""", label[1:-1])
        return tuple(from_label(cell[1:-1] if "," in cell else cell) for cell in cells)
    if re.fullmatch(r"-?\d+", label):
        return int(label)
    return float(label) if re.fullmatch(r"-?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", label) else label


def label_finder(known: Sequence[object]) -> Callable[[object], int]:
    """A function that gives a label's index in `known`, or −1.

    A pandas row turns 3 into 3.0, and a log may have merged several spellings. So any spelling is
    taken, but letter case counts if it tells two known labels apart.
    """

    def plain(label: object) -> str:
        return _TRAILING_ZEROS.sub("", normalize("NFC", str(label)))

    exact = {str(label): index for index, label in enumerate(known)}
    cased = {plain(label): index for label, index in exact.items()}
    folded = {label.casefold(): index for label, index in cased.items()}
    if len(folded) < len(cased):
        return lambda label: exact.get(str(label), cased.get(plain(label), -1))
    return lambda label: exact.get(str(label), folded.get(plain(label).casefold(), -1))
