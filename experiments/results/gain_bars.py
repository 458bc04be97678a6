"""What history still explains under each of several memories, as bars."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from vemodels.experiments.results import style
from vemodels.experiments.results.findings import OUTCOMES
from vemodels.markov.test import LITTLE, MarkovTest

OUTCOME_COLOURS = style.COLOURS[: len(OUTCOMES)]


def add_bars(axes: Axes, widths: Any, number: int, of: int, **look: Any) -> None:
    """Draw one of several series of horizontal bars, side by side in each row."""
    axes.barh(np.arange(len(widths)) - 0.4 + (number + 0.5) * 0.8 / of, widths, 0.8 / of, **look)


def label_rows(axes: Axes, names: list[str]) -> None:
    """Label the bars from the top down. Room for at least three keeps a lone bar thin."""
    axes.set_yticks(range(len(names)), [n if len(n) < 40 else f"{n[:18]}…{n[-18:]}" for n in names])
    axes.set_ylim(max(len(names), 3) - 0.5, -0.5)
    axes.grid(False, axis="y")


def draw_gains(axes: Axes, tests: Mapping[str, MarkovTest]) -> None:
    """An outcome that never varies has no bars."""
    gains = {name: [getattr(test, name) for test in tests.values()] for name in OUTCOMES}
    shown = [
        name for name in gains if name == "history_gain" or any(g and any(g) for g in gains[name])
    ]
    for number, name in enumerate(shown):
        share, low, high = np.maximum(gains[name], 0).T
        look = {"color": OUTCOME_COLOURS[list(OUTCOMES).index(name)], "label": OUTCOMES[name]}
        errors = {"xerr": [share - low, high - share], "error_kw": {"linewidth": 0.8, "capsize": 2}}
        add_bars(axes, share, number, len(shown), **look, **errors)
    axes.axvline(LITTLE, **style.REFERENCE_LINE, label=f"negligible below {LITTLE:.0%}")
    names = [
        name + ("" if test.p_value is None else f"\np = {test.p_value:.2g}")
        for name, test in tests.items()
    ]
    label_rows(axes, names)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("variance that history explains, 95% interval")
