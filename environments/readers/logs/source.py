"""The form that every format of log is converted to, before its columns are interpreted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vemodels.environments.readers.logs.columns import Column
from vemodels.environments.readers.logs.roles import TABLE_NAMES, Named, Roles
from vemodels.errors import InputError


class Request(NamedTuple):
    """The user's column names and decimal mark, the limit on the log's size in bytes, and whether
    the states must be flat vectors."""

    named: Named
    decimal_mark: str | None
    limit: int
    flattens: bool = False

    def check_bytes(self, size: int) -> None:
        if size > self.limit:
            raise InputError(f"it holds more than {self.limit / 1e9:g} GB, which is the limit.")


class StepOptions(NamedTuple):
    """The arguments of `read_log` that say how rows become steps."""

    actions: str | None = None
    one_step: bool = False
    episode_length: int | None = None
    lagged: tuple[str, ...] = ()
    spellings: str | None = None
    ends: str | None = None
    as_written: bool = False


@dataclass(frozen=True)
class Source:
    """Named columns with a row for each step.

    Attributes:
        roles: the names that play each role.
        column: a function that reads a column. One with no role is read only to check it.
        standard: the names that this layout is documented to have.
        place: a function that says where a row is, for a message.
        stated: what the file says of its own spaces: any of `labels`, `num_actions`, `bounds`,
            `coordinate_names` and `spaces`, as `Transitions` takes them, and any `frames`.
        array: a function that reads a column in its own shape, if the layout has shapes.
    """

    names: Sequence[str]
    roles: Roles
    column: Callable[[str], Column]
    standard: Sequence[str] = TABLE_NAMES
    place: Callable[[int], str] = "row {} (counting from 0)".format
    stated: Mapping[str, Any] = field(default_factory=dict)
    array: Callable[[str], np.ndarray] | None = None
