"""What a log's reader is given: the user's options, and the named columns of any format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vemodels.environments.readers.logs.columns import Column
from vemodels.environments.readers.logs.roles import TABLE_NAMES, Named, Roles
from vemodels.errors import InputError

MAX_BYTES = 4_000_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read_log`, which describes them."""

    discount: float = 0.99
    decimal: str | None = None
    columns: Named = field(default_factory=dict)
    states: str | None = None
    actions: str | None = None
    one_step: bool = False
    episode_length: int | None = None
    lagged: Sequence[str] = ()
    spellings: str | None = None
    ends: str | None = None
    as_written: bool = False
    after_action: str | Sequence[str] = ()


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


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds more than {MAX_BYTES / 1e9:g} GB, which is the limit.")
