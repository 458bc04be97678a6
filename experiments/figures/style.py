"""One look for every figure. Figures are made without pyplot, so they need no display."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from math import ceil
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vemodels.storage.files import FIGURE_MARK, replacing

MAX_PANELS = 36
_DPI = 150
_TITLE_WIDTH, _LETTERS_AN_INCH = 38, 13
_SELF_NAMED = "env", "loss", "agent"
_Rows = TypeVar("_Rows")

# Okabe and Ito's colour-blind safe palette. Markers differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX"
_USUAL_LOOK = {"ve": 0, "mle": 1, "iterated-ve": 2, "proper-ve": 3, "value-gradient": 4}
_USUAL_LOOK |= {"gaussian": 3, "value-relevance": 6, "linear-screen": 5, "gvd": 0, "ld": 1}
_ACRONYM = re.compile(r"^(mle|gvd|ld|lstd|vi|fvi|dqn)$|(?:^|(?<=-))ve(?=,|$)")

REFERENCE_LINE: dict[str, Any] = {"color": "#444444", "linestyle": "--", "linewidth": 1}
TRUE_MODEL: dict[str, Any] = REFERENCE_LINE | {"label": "true model"}
# Wide and pale, since with much data it lies right under the true model's.
EMPIRICAL_MODEL: dict[str, Any] = {
    "color": "#C4C4C4",
    "linewidth": 3.5,
    "solid_capstyle": "butt",
    "zorder": 1.9,
    "label": "empirical model",
}
RANDOM_POLICY: dict[str, Any] = {
    "color": "#777777",
    "linestyle": "-.",
    "linewidth": 1,
    "label": "random policy",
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
    """Format a setting's value for a figure."""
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


def looks(names: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """A colour, marker and label for each series. Our methods and their baselines keep theirs."""
    taken = {_USUAL_LOOK[name] for name in names if name in _USUAL_LOOK}
    free = (number for number in range(2 * len(names) + 2) if number not in taken)
    numbers = {name: _USUAL_LOOK[name] if name in _USUAL_LOOK else next(free) for name in names}
    return {
        name: {
            "color": COLOURS[number % len(COLOURS)],
            "marker": _MARKERS[number % len(_MARKERS)],
            "label": label(name),
        }
        for name, number in numbers.items()
    }


def panels(count: int, *, columns: int = 3, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    columns = min(2 if count == 4 and columns == 3 else columns, count)
    rows = -(-count // columns)
    size = (4.8, 3.5) if count == 1 else (2.9 * columns + 0.4, 2.3 * rows + 1.3)
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def grid(
    slices: Sequence[tuple[Mapping[str, Any], _Rows]], *, columns: int = 3, sharey: bool = False
) -> tuple[Figure, list[tuple[Axes, _Rows]]]:
    """A titled panel for each slice, such as `groups` gives, up to `MAX_PANELS`."""
    shown = slices[:MAX_PANELS]
    figure, made = panels(len(shown), columns=columns, sharey=sharey)
    for axes, (key, _) in zip(made, shown, strict=True):
        title = describe(key)
        axes.set_title(_wrapped(title) if len(shown) > 1 else title)
    if len(shown) < len(slices):
        made[-1].set_title(
            f"{made[-1].get_title()}\n({len(slices) - len(shown)} more are not drawn)"
        )
    return figure, [(axes, rows) for axes, (_, rows) in zip(made, shown, strict=True)]


def _wrapped(title: str) -> str:
    lines = [""]
    for part in re.split("(?<=,)", title):
        if lines[-1] and len(lines[-1] + part) > _TITLE_WIDTH:
            lines.append("")
        lines[-1] += part
    return "\n".join(map(str.strip, lines))


def in_order(values: Iterable[Any]) -> list[Any]:
    """A setting's distinct values: numbers in order, then words such as "full"."""
    return sorted(set(values), key=lambda value: (isinstance(value, str), value))


def finish(figure: Figure, title: str) -> Figure:
    """Add the title and the legend, and name a quantity once in each row of panels."""
    named = None
    for axes in figure.axes:
        place = axes.get_subplotspec()
        if place and not place.is_first_col() and axes.get_ylabel() == named:
            axes.set_ylabel("")
        else:
            named = axes.get_ylabel()
    # Matplotlib's own wrapping would read text between two dollar signs as mathematics.
    width = int(_LETTERS_AN_INCH * figure.get_figwidth())
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in title.splitlines()))
    _legend(figure)
    return figure


def _legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    shown = [axes.get_legend_handles_labels() for axes in figure.axes]
    # The fullest panel sets the order, so that a curve which others lack still precedes the levels.
    for handles, labels in sorted(shown, key=lambda panel: -len(panel[1])):
        entries |= dict(zip(labels, handles, strict=True))
    if not entries:
        return
    inches = sum(0.52 + 0.062 * len(text) for text in entries)
    columns = ceil(len(entries) / ceil(inches / figure.get_figwidth()))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, columnspacing=1.2
    )


def remove_titles(figure: Figure) -> None:
    """Remove the titles, except those that tell several panels apart."""
    if figure.get_suptitle():
        figure.suptitle("").set_in_layout(False)
    if len(titled := [axes for axes in figure.axes if axes.get_title()]) == 1:
        titled[0].set_title("")


def save(figure: Figure, folder: str | PathLike[str], name: str) -> list[Path]:
    _fix_layout(figure)
    paths = [Path(folder) / f"{name}.png", Path(folder) / f"{name}.pdf"]
    for path in paths:
        with replacing(path) as file:
            figure.savefig(
                file, format=path.suffix[1:], dpi=_DPI, metadata={"Creator": FIGURE_MARK}
            )
    return paths


def _fix_layout(figure: Figure) -> None:
    """Lay the figure out once. With any layout engine, even "none", each save draws it twice."""
    FigureCanvasAgg(figure)  # Text is measured as in the PNG file.
    figure.set_dpi(_DPI)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
