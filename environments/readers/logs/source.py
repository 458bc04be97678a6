"""What a log's reader is given: the user's options, and the named columns of any format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vemodels.environments.readers.logs.columns import Column
from vemodels.environments.readers.logs.roles import Named, Roles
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
    """Named columns with a row for each step. One with no role is read only to check it.

    The file may have `stated` some arguments of `Transitions`, such as its labels, or its `frames`.
    """

    names: Sequence[str]
    roles: Roles
    column: Callable[[str], Column]
    stated: Mapping[str, Any] = field(default_factory=dict)
    array: Callable[[str], np.ndarray] | None = None  # A column in its own shape, if it has one.
    place: Callable[[int], str] = "row {} (counting from 0)".format  # For messages.


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds more than {MAX_BYTES / 1e9:g} GB, which is the limit.")
