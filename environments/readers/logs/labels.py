"""From columns to the indices of a table, with the user's own name for each."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from vemodels.environments.readers.logs.columns import Coded, Column
from vemodels.errors import VemodelsWarning
from vemodels.records.columns import to_label

_WHOLE = re.compile(r"-?\d+")
_WITH_POINT = re.compile(r"(-?\d+)[.,]0+")


def joint_labels(parts: Sequence[Coded]) -> Coded:
    """One label for several columns, such as (3, low). It is missing if any part is."""
    if len(parts) == 1:
        return parts[0]
    codes = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        _, firsts, codes = np.unique(codes * len(part.texts) + part.codes, True, True)
    by_appearance = np.argsort(firsts)
    columns = ([part.texts[code] for code in part.codes[firsts[by_appearance]]] for part in parts)
    texts = [to_label(cells) if all(cells) else "" for cells in zip(*columns, strict=True)]
    return Coded(texts, np.argsort(by_appearance)[codes])


def spelled_alike(state: Column, following: Column) -> tuple[Coded, Coded]:
    """The labels of both. pandas writes 1 as 1.0 throughout a column that has a gap."""
    for whole, pointed in (state, following), (following, state):
        stems = [_WITH_POINT.fullmatch(text) for text in pointed.coded.texts[:1000] if text]
        if stems and all(stems) and all(map(_WHOLE.fullmatch, filter(None, whole.coded.texts))):
            warnings.warn(
                f"{pointed.name} has 1.0 where {whole.name} has 1, as pandas writes a column with "
                "a gap. They are taken as the same states.",
                VemodelsWarning,
                stacklevel=2,
            )
            texts = [_without_point(text) for text in pointed.coded.texts]
            fixed = pointed.coded._replace(texts=texts)
            return (state.coded, fixed) if whole is state else (fixed, following.coded)
    return state.coded, following.coded


def warn_of_twins(labels: Sequence[str]) -> None:
    known = set(labels)
    twins = (
        text for text in labels if _WITH_POINT.fullmatch(text) and _without_point(text) in known
    )
    if twin := next(twins, None):
        warnings.warn(
            f"{_without_point(twin)} and {twin} are two labels, since labels are text. If they are "
            "one, spell them alike.",
            VemodelsWarning,
            stacklevel=2,
        )


def indices(coded: Coded, known: dict[str, int]) -> np.ndarray:
    """The index of each cell, or −1 where it is missing. New labels are added to `known`."""
    numbers = [known.setdefault(text, len(known)) if text else -1 for text in coded.texts]
    if numbers == list(range(len(numbers))):
        return coded.codes
    return np.array(numbers, np.int32)[coded.codes]


def in_sorted_order(*columns: Coded) -> list[str]:
    texts = {text for column in columns for text in column.texts if text}
    return sorted(texts, key=int if all(map(_WHOLE.fullmatch, texts)) else str)


def _without_point(text: str) -> str:
    match = _WITH_POINT.fullmatch(text)
    return match[1] if match else text
