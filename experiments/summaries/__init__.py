"""What a person reads when a command ends. Each command's file has `summarise(results)`.

A summary comes from stored rows alone, so `vemodels plot` can print it again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class Summary(NamedTuple):
    """A small table, the sentences below it, and any `further` summaries to print after it."""

    table: pd.DataFrame
    remarks: tuple[str, ...] = ()
    further: tuple[Summary, ...] = ()
