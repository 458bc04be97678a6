"""One look for every figure, and its last steps: the user's names, the legend and room for texts.

Figures are made without pyplot, so they need no display.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from math import ceil
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter

from vemodels.errors import InputError, unknown
from vemodels.storage.files import FIGURE_MARK, replacing

MAX_PANELS = 36
DPI = 150
# The labels of single seeds. Matplotlib keeps them out of a legend.
SEED_POINTS, SEED_LINES = "_seed points", "_seed lines"
_SELF_NAMED = "env", "loss", "agent"

# Okabe and Ito's colour-blind safe palette. Markers differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX"
_USUAL_LOOK = {"ve": 0, "mle": 1, "iterated-ve": 2, "proper-ve": 3, "value-gradient": 4}
_USUAL_LOOK |= {"gaussian": 3, "value-relevance": 6, "linear-screen": 5, "gvd": 0, "ld": 1}
_ACRONYM = re.compile(r"^(mle|gvd|ld|lstd|vi|fvi|dqn)$|(?:^|(?<=-))ve(?=,|$)")

REFERENCE_LINE: dict[str, Any] = {"color": "#444444", "linestyle": "--", "linewidth": 1}
TRUE_MODEL: dict[str, Any] = REFERENCE_LINE | {"label": "true model"}
TRIVIAL_MODEL: dict[str, Any] = REFERENCE_LINE | {"label": "trivial model"}
OPTIMAL: dict[str, Any] = REFERENCE_LINE | {"label": "optimal (lower bound)"}
# Wide and pale, since with much data it lies right under the true model's.
EMPIRICAL_MODEL: dict[str, Any] = {
    "color": "#C4C4C4",
    "linewidth": 3.5,
    "solid_capstyle": "butt",
    "zorder": 1.9,
    "label": "empirical model",
}
RANDOM_POLICY: dict[str, Any] = {"color": "#777777", "ls": "-.", "lw": 1, "label": "random policy"}
_ROOM = 0.96  # A PDF's text can be a little wider than a PNG's.
_LEGEND_HEIGHT, _HANDLE_WIDTH = 0.3, 0.5  # In inches. Every figure has room for one line.
_BETWEEN_NAMES = ", ", ": ", " − ", "\n"
_SEEDS: dict[str, dict[str, Any]] = {
    SEED_POINTS: {"linestyle": "", "marker": "o", "markersize": 3},
    SEED_LINES: {"linewidth": 0.6},
}


def plot_style() -> AbstractContextManager[Any]:
    """A context manager that applies the matplotlib settings of the commands' own figures.

    They give small type, a light grid, and PDF fonts that journals accept.
    """
    return mpl.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 9,
            "figure.titlesize": 10,
            "figure.labelsize": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "grid.color": "#E8E8E8",
            "grid.linewidth": 0.6,
            "axes.axisbelow": True,
            "legend.frameon": False,
            "lines.markersize": 4,
            "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
            "text.parse_math": False,  # A user's label with $ in it stays text.
        }
    )


def label(name: object) -> str:
    if isinstance(name, float):
        return f"{name:g}"
    if isinstance(name, Integral) and int(name) >= 1000:
        return EngFormatter(sep="")(int(name))
    return _ACRONYM.sub(lambda match: match[0].upper(), str(name))


def describe(settings: Mapping[str, Any]) -> str:
    """A panel's title, such as "catch, basis size 40"."""
    return ", ".join(
        label(value) if name in _SELF_NAMED else f"{name.replace('_', ' ')} {label(value)}"
        for name, value in settings.items()
        if not pd.isna(value)
    )


def looks(series: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """A colour, marker and label for each series. Our methods and their baselines keep theirs."""
    names = list(dict.fromkeys(series))
    owners = {_USUAL_LOOK[name]: name for name in reversed(names) if name in _USUAL_LOOK}
    free = (number for number in range(2 * len(names) + 2) if number not in owners)
    numbers = {name: _USUAL_LOOK[name] if name in owners.values() else next(free) for name in names}
    return {
        name: {
            "color": COLOURS[number % len(COLOURS)],
            "marker": _MARKERS[(number + number // len(COLOURS)) % len(_MARKERS)],
            "label": label(name),
        }
        for name, number in numbers.items()
    }


def panels(
    count: int, columns: int = 3, *, sharey: bool = False, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """An empty figure and its axes. `size` is that of each panel, in inches."""
    columns = min(2 if count == 4 and columns == 3 else columns, count)
    rows = ceil(count / columns)
    usual = (4.8, 3.5) if count == 1 else (2.9 * columns + 0.4, 2.3 * rows + 1.3)
    whole = (size[0] * columns, size[1] * rows + 0.4) if size else usual
    figure = Figure(figsize=whole, layout="constrained")
    for spare in figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat[count:]:
        spare.remove()
    return figure, figure.axes


def wrapped(text: str, letters: int) -> str:
    """Break long lines after a comma if one is near, or else between words, or else anywhere."""
    whole, clause = rf".{{1,{letters}}}$", rf".{{{letters // 3},{letters - 1}}},(?!\d)"
    words, anything = rf".{{1,{letters}}}(?:(?<=[/:=_-])|(?= ))", rf".{{1,{letters}}}"
    return "\n".join(re.findall(f" *({whole}|{clause}|{words}|{anything})", text, re.M))


def in_order(values: Iterable[Any]) -> list[Any]:
    """A setting's distinct values: numbers in order, then words such as "full" as they come."""
    return sorted(dict.fromkeys(values), key=lambda x: (1,) if isinstance(x, str) else (0, x))


def finish(figure: Figure, title: str) -> Figure:
    """Add the title, and name a quantity once in each row of panels."""
    named = None
    for axes in figure.axes:
        place = axes.get_subplotspec()
        if place and not place.is_first_col() and axes.get_ylabel() == named:
            axes.set_ylabel("")
        else:
            named = axes.get_ylabel()
    figure.suptitle(title)
    return figure


def save(figure: Figure, folder: str | PathLike[str], name: str) -> list[Path]:
    # Lay it out once. With any layout engine, even "none", each save draws the figure twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    paths = [Path(folder) / f"{name}.png", Path(folder) / f"{name}.pdf"]
    for path in paths:
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=DPI, metadata={"Creator": FIGURE_MARK})
    return paths


def rename(figures: Collection[Figure], names: Mapping[str, str]) -> None:
    """Replace whole names, in any case, in legends, titles and axis labels."""
    before = "|".join(f"(?<={mark})" for mark in _BETWEEN_NAMES)
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(f"(?:^|{before})({either})(?=$| [(]|{'|'.join(_BETWEEN_NAMES)})", re.I)
    new = {old.lower(): name for old, name in names.items()}
    found: set[str] = set()
    if not all(name.strip() for name in names.values()):
        raise InputError("A new name is empty. Give each one some text.")

    def renamed(text: str) -> str:
        found.update(map(str.lower, pattern.findall(text)))
        return pattern.sub(lambda old: new[old[0].lower()], text)

    series = {label: None for figure in figures for label in _entries(figure)}
    for figure in figures:
        for text in figure.texts:
            text.set_text(renamed(text.get_text()))
        for axes in figure.axes:
            for text in axes.title, axes.xaxis.label, axes.yaxis.label:
                text.set_text(renamed(text.get_text()))
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
                handle.set_label(renamed(label))
    if missing := [old for old in names if old.lower() not in found]:
        raise unknown("series", missing[0], series, also="give a panel's title or an axis label")


def complete(figure: Figure, titles: bool = True) -> Figure:
    """Add the legend, and wrap what is too long. The figure grows to make room."""
    if not titles and figure.get_suptitle():
        figure.suptitle("").set_in_layout(False)
    if not titles and len(titled := [axes for axes in figure.axes if axes.get_title()]) == 1:
        titled[0].set_title("")  # Several titles stay, since they tell the panels apart.
    FigureCanvasAgg(figure)  # Text is measured as in the PNG file.
    figure.set_dpi(DPI)
    _add_legend(figure)
    for text in figure.texts:
        _grow(figure, 0, _wrap(text, figure.bbox.width))
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    # The layout engine makes room for a label's thickness, but not for its length.
    wider = max(_wrap(axes.yaxis.label, axes.bbox.height) for axes in figure.axes)
    taller = max(
        _wrap(axes.title, axes.bbox.width)
        + _wrap(axes.xaxis.label, axes.bbox.width)
        + _crowding(axes)
        for axes in figure.axes
    )
    if grid := figure.axes[0].get_gridspec():
        _grow(figure, wider * grid.ncols, taller * grid.nrows)
    return figure


def _crowding(axes: Axes) -> float:
    """The height that tick labels of several lines lack, in pixels."""
    labels = axes.get_yticklabels()
    heights = [label.get_window_extent().height for label in labels if "\n" in label.get_text()]
    return max(1.2 * max(heights, default=0) * len(labels) - axes.bbox.height, 0)


def _grow(figure: Figure, *pixels: float) -> None:
    figure.set_size_inches(*(figure.get_size_inches() + np.maximum(pixels, 0) / figure.dpi))


def _wrap(text: Text, room: float) -> float:
    """Break the lines to fit `room`, and return the thickness that this adds, both in pixels.

    Matplotlib's own wrapping breaks only at spaces, and reads text between dollars as mathematics.
    """
    along, whole, first = int(text.get_rotation() != 0), text.get_text(), text.get_window_extent()
    size, letters = first.size, max(map(len, whole.split("\n")))
    while size[along] > _ROOM * room and letters > 1:
        letters -= 1
        text.set_text(wrapped(whole, letters))
        size = text.get_window_extent().size
    return size[1 - along] - first.size[1 - along]


def _entries(figure: Figure) -> dict[str, Any]:
    shown = [axes.get_legend_handles_labels() for axes in figure.axes]
    # The fullest panel sets the order, so that a curve which others lack still precedes the levels.
    shown.sort(key=lambda panel: -len(panel[1]))
    return {label: handle for panel in shown for handle, label in zip(*panel, strict=True)}


def _add_legend(figure: Figure) -> None:
    """Below the panels, in as few lines as will fit."""
    entries, drawn = _entries(figure), {x.get_label() for a in figure.axes for x in a.collections}
    if looks := [look for kind, look in _SEEDS.items() if kind in drawn]:
        entries["single seeds"] = Line2D([], [], color="#777777", **looks[0])
    for columns in range(len(entries), 0, -1):
        balanced = ceil(len(entries) / ceil(len(entries) / columns))
        legend = figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=balanced, columnspacing=1.2
        )
        for text in legend.get_texts():
            _wrap(text, figure.bbox.width - _HANDLE_WIDTH * figure.dpi)
        box = legend.get_window_extent()
        if box.width <= _ROOM * figure.bbox.width or columns == 1:
            _grow(figure, 0, box.height - _LEGEND_HEIGHT * figure.dpi)
            return
        legend.remove()
