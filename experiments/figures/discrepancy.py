"""The figures of `discrepancy`: how much history explains, where, and from how far back."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results
from vemodels.experiments.summaries import discrepancy as summary
from vemodels.experiments.summaries.findings import OUTCOMES
from vemodels.markov.test import LITTLE, MarkovTest

_MOST_PLACES = 8
_LETTERS = 28  # In a line of a bar's label.
_MOST_OBSERVATIONS = 10
_COLOURS = dict(zip(("gvd", "ld", "sr_gvd", "reward_gvd"), style.COLOURS, strict=False))


def draw(results: Results) -> dict[str, Figure]:
    figures = {}
    if (exact := summary.exact_rows(results)) and any(exact.details):
        title = "The observations that carry each nonzero discrepancy"
        figure = panels.arrange(exact, exact.table, exact.varying() or ["env"], title, _shares)
        figures["discrepancy-by-observation"] = figure
    for number, (key, rows) in enumerate(summary.sampled_slices(results)[: style.MAX_PANELS]):
        _, test = _smallest(results, rows)
        name = style.describe(key or {"env": results.rows[0]["env"]})
        title = f"{name}: {test.transitions:,} transitions"
        draws = [_gains, _places, _depths] if _has_breakdown(test) else [_gains]
        size = 4 if _has_breakdown(test) else 5.5, 3.2
        figure = panels.arrange(results, rows, [], title, *draws, size=size)
        figure.axes[0].set_title("What history explains beyond each memory")
        figures["markov-test" + f"-{number + 1}" * bool(number)] = figure
    return figures


def _tests(results: Results, rows: pd.DataFrame) -> dict[str, MarkovTest]:
    rows = panels.with_detail(results, rows, "places")
    panels.require(len(rows), "test on samples. Run with --transitions N")
    return summary.tests_of(results, rows)


def _smallest(results: Results, rows: pd.DataFrame) -> tuple[str, MarkovTest]:
    return min(_tests(results, rows).items(), key=lambda each: each[1].size)


def _has_breakdown(test: MarkovTest) -> bool:
    return bool(test.by_depth and test.places and test.has_failed)


def _gains(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    draw_gains(axes, _tests(results, rows))


def draw_gains(axes: Axes, tests: dict[str, MarkovTest]) -> None:
    """What history still explains under each memory. An outcome that never varies has no bars."""
    gains = {name: [getattr(test, name) for test in tests.values()] for name in OUTCOMES}
    varies = {name: any(gain and any(gain) for gain in gains[name]) for name in gains}
    shown = [name for name in gains if name == "history_gain" or varies[name]]
    for number, name in enumerate(shown):
        share, low, high = np.array(gains[name]).T
        look = {"color": style.COLOURS[list(OUTCOMES).index(name)], "label": OUTCOMES[name]}
        margins = np.maximum([share - low, high - share], 0)
        errors = {"xerr": margins, "error_kw": {"linewidth": 0.8, "capsize": 2}}
        _add_bars(axes, share, number, len(shown), **look, **errors)
    axes.axvline(LITTLE, **style.REFERENCE_LINE, label=f"negligible below {LITTLE:.0%}")
    p_values = {name: test.p_value for name, test in tests.items()}
    names = [name if p is None else f"{name}\np = {p:.2g}" for name, p in p_values.items()]
    _label_rows(axes, names, "variance that history explains, 95% interval")


def _add_bars(axes: Axes, widths: Any, number: int, of: int, **look: Any) -> None:
    """Draw one of several series of horizontal bars, side by side in each row."""
    axes.barh(np.arange(len(widths)) - 0.4 + (number + 0.5) * 0.8 / of, widths, 0.8 / of, **look)


def _label_rows(axes: Axes, names: list[str], share: str, decimals: int | None = 0) -> None:
    """Label the bars from the top down. Room for at least three keeps a lone bar thin."""
    axes.set_yticks(range(len(names)), [style.wrapped(name, _LETTERS) for name in names])
    axes.set(xlim=(0, None), ylim=(max(len(names), 3) - 0.5, -0.5), xlabel=share)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals))
    axes.grid(False, axis="y")


def _places(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    memory, test = _smallest(results, rows)
    panels.require(_has_breakdown(test), "test in which history matters")
    largest = sorted(test.places, key=lambda place: -max(test.places[place]))[:_MOST_PLACES]
    shares = np.maximum([test.places[place] for place in largest], 0)
    for number, (column, name) in enumerate(zip(shares.T, OUTCOMES.values(), strict=False)):
        label = name if column.any() else None
        _add_bars(axes, column, number, shares.shape[1], color=style.COLOURS[number], label=label)
    is_vector = test.p_value is None
    share = f"share of {'its change' if is_vector else 'the outcome'}'s variance"
    _label_rows(axes, largest, share, decimals=None)
    axes.set_title(f"Which {'coordinates' if is_vector else 'observations'} (memory: {memory})")


def _depths(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    memory, test = _smallest(results, rows)
    panels.require(_has_breakdown(test), "test in which history matters")
    places = panels.positions(axes, [*test.by_depth, "all"], "steps of history")
    axes.plot(list(places.values()), [*test.by_depth.values(), 1], marker="o", color="#444444")
    axes.update_datalim([(0, 0)], updatex=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(ylabel="share of what history explains", title=f"How far back (memory: {memory})")


def _shares(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    rows = panels.with_detail(results, rows, "squares")
    panels.require(len(rows), "closed form, which needs a task with a table")
    if (table := summary.shares(results, rows)).empty:
        axes.text(0.5, 0.5, "Every discrepancy is 0.", ha="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    table = table.iloc[np.argsort(-table.to_numpy().max(1), kind="stable")[:_MOST_OBSERVATIONS]]
    for number, name in enumerate(table):
        look = {"color": _COLOURS[name], "label": summary.LABELS[name]}
        _add_bars(axes, table[name], number, table.shape[1], **look)
    _label_rows(axes, list(map(str, table.index)), "share of the squared discrepancy")


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {
        "gains": panels.Panel(_gains, ("memory",)),
        "places": panels.Panel(_places, ("memory",)),
        "depths": panels.Panel(_depths, ("memory",)),
        "discrepancy-by-observation": panels.Panel(_shares, ("memory", "transitions")),
    }
