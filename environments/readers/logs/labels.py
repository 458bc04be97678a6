"""From columns to the indices of a table, with the user's own name for each."""

import re
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np

from vemodels.data.columns import to_label
from vemodels.environments.readers.logs.columns import Coded, Column, TextColumn
from vemodels.errors import InputError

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


def spelled_once(spellings: str | None, *columns: Column) -> list[Coded]:
    """The cells of columns that share their labels, with one spelling for each label.

    Args:
        spellings: whether to "merge" or "keep" labels such as New and new, or 1 and 1.0.
    """
    found = [column.coded for column in columns]
    if not any(isinstance(column, TextColumn) for column in columns):
        return found
    # pandas writes 1 as 1.0 throughout a column that has a gap.
    texts = [list(filter(None, coded.texts)) for coded in found]
    if len(found) == 2 and any(all(map(_WHOLE.fullmatch, each)) for each in texts):
        is_pointed = [all(map(_WITH_POINT.fullmatch, each)) for each in texts]
        found = [
            coded._replace(texts=list(map(_without_point, coded.texts))) if pointed else coded
            for coded, pointed in zip(found, is_pointed, strict=True)
        ]
    if spellings == "keep":
        return found
    firsts: dict[str, str] = {}
    distinct = dict.fromkeys(text for coded in found for text in coded.texts)
    usual = {text: firsts.setdefault(_essence(text), text) for text in distinct}
    if len(firsts) == len(usual):
        return found
    if spellings is None:
        twins = [f"{first} and {text}" for text, first in usual.items() if text != first]
        raise InputError(
            f"the column {columns[0].name} has labels that differ only in spelling: "
            f"{'; '.join(twins[:3])}. Give --spellings merge if they mean the same, or "
            "--spellings keep if they do not."
        )
    return [coded._replace(texts=[usual[text] for text in coded.texts]) for coded in found]


def indices(coded: Coded, known: dict[str, int]) -> np.ndarray:
    """The index of each cell, or −1 where it is missing. New labels are added to `known`."""
    numbers = [known.setdefault(text, len(known)) if text else -1 for text in coded.texts]
    if numbers == list(range(len(numbers))):
        return coded.codes
    return np.array(numbers, np.int32)[coded.codes]


def in_sorted_order(*columns: Coded) -> list[str]:
    texts = {text for column in columns for text in column.texts if text}
    return sorted(texts, key=int if all(map(_WHOLE.fullmatch, texts)) else str)


def _essence(text: str) -> str:
    return _without_point(normalize("NFKC", text)).casefold()


def _without_point(text: str) -> str:
    match = _WITH_POINT.fullmatch(text)
    return match[1] if match else text
