"""The figures of `memory`: return against memory size, and each task's best machine.

From a log, they show what history still explains beyond each machine.
"""

import re
from functools import partial
from pathlib import PurePath

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vemodels.experiments.figures import panels, style
from vemodels.experiments.figures.discrepancy import draw_gains
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.memory import describe_optimum, is_loose, is_of_log, tests_of
from vemodels.experiments.summaries.statistics import about_seeds, groups

_LABELS = {"normalized": "normalised return", "value": "return"}
_NO_MEMORY = {"color": "#555555", "linestyle": ":", "label": "no memory"}

# A machine's lengths are in inches, and y runs down the page.
_LINE, _CHARACTER, _LANE, _MARGIN = 0.22, 0.075, 0.2, 0.12
_TITLE = 0.45
_MOST_STATES = 16
_PREFERRED = "gvd", "ld", "return", "random"


def draw(results: Results) -> dict[str, Figure]:
    table = results.table
    if is_of_log(results):
        by = results.varying(beyond=("memory_states",)) or ["env"]
        title = "What history explains beyond each memory, on held-out episodes"
        return {"gain-vs-memory": panels.arrange(results, table, by, title, _gains)}
    by = results.varying(beyond=("objective", "memory_states"))
    by = by if "env" in by else ["env", *by]
    # Where every policy earns the same there is no scale to normalise by.
    y = "normalized" if table["normalized"].notna().all() else "value"
    title = f"Return by memory: {about_seeds(table)}"
    figure = panels.arrange(results, table, by, title, partial(_values, x="memory_states", y=y))
    return {"return-vs-memory": figure} | _machines(results)


def _values(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str) -> None:
    random, best = rows["random_value"].mean(), rows["optimal_value"].max()
    most = rows["belief_upper"].max() if is_loose(rows) else best
    if y == "normalized":
        panels.require(rows[y].notna().all(), 'scale to normalise by. Give y="value"')
        random, best, most = 0, 1, (most - random) / (best - random)
    memoryless = rows["objective"] == "none"
    sized = rows if memoryless.all() else rows[~memoryless]
    places = panels.positions(axes, sized[x].dropna(), x.replace("_", " "))
    looks = style.looks(name for name in results.table["objective"] if name != "none")
    if "random" in looks:
        looks["random"]["label"] = "random memory"
    series = [(rows[rows["objective"] == objective], look) for objective, look in looks.items()]
    panels.each_series(axes, series, x, y, places, results.points)
    panels.level(axes, rows[memoryless], y, results.points, **_NO_MEMORY)
    if y in _LABELS:
        axes.axhline(best, **style.OPTIMAL)
        if most > best:
            label = "up to the upper bound"
            axes.axhspan(best, most, color="#444444", alpha=0.1, lw=0, label=label)
        axes.axhline(random, **style.RANDOM_POLICY)
    axes.set_ylabel(_LABELS.get(y, y.replace("_", " ")))


def _gains(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    draw_gains(axes, tests_of(results, rows))


def panels_of(results: Results) -> dict[str, panels.Panel]:
    if is_of_log(results):
        return {"gains": panels.Panel(_gains, ("memory_states",))}
    return {
        "values": panels.Panel(_values, ("objective",), {"x": "memory_states", "y": "normalized"}),
        "machine": panels.Panel(_best_machine, ("objective", "memory_states")),
    }


def _machines(results: Results) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}
    for key, rows in groups(_drawable(results, results.table), ["env"])[: style.MAX_PANELS]:
        figure, (axes,) = style.panels(1)
        _best_machine(axes, results, rows)
        figure.set_size_inches(np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim()) + _TITLE)
        name = "machine-" + re.sub(r"[^\w-]+", "-", PurePath(key["env"]).name)
        figures[name if name not in figures else f"{name}-{len(figures)}"] = figure
    return figures


def _best_machine(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    """The best seed of the smallest memory; GVD's, if it was run."""
    rows = _drawable(results, rows)
    panels.require(len(rows), f"machine of 2 to {_MOST_STATES} states")
    objective = next(o for o in _PREFERRED if (rows["objective"] == o).any())
    rows = rows[rows["objective"] == objective]
    rows = rows[rows["memory_states"] == rows["memory_states"].min()]
    best = rows.loc[rows["value"].idxmax()]
    draw_machine(axes, results.details[best.name]["rules"])
    axes.set_title(
        f"{PurePath(best['env']).name}: {style.label(objective)} memory, seed {best['seed']} "
        f"(best of {len(rows)})\nreturn {best['value']:.4g}, "
        f"belief-optimal {describe_optimum(rows)}"
    )


def draw_machine(axes: Axes, rules: list[dict]) -> None:
    """A box of rules for each memory state, joined by arrows. A rule with none keeps the state."""
    states = sorted({rule[end] for rule in rules for end in ("state", "next_state")})
    own = {state: [rule for rule in rules if rule["state"] == state] for state in states}
    tops, height = {}, 0.05
    for state in states:
        tops[state] = height
        height += _LINE * (len(own[state]) + 1.8)
    box = max(2.2, _CHARACTER * max(len(_sentence(rule)) for rule in rules) + 2 * _MARGIN)
    drawn = box + _LANE * (len(states) + 1)
    width, height = max(drawn + 2 * _MARGIN, 4.2), height + 0.3
    axes.set(xlim=((drawn - width) / 2, (drawn + width) / 2), ylim=(height, 0))
    axes.set_axis_off()
    for lane, state in enumerate(states, 1):
        top, colour = tops[state], style.COLOURS[state % len(style.COLOURS)]
        _box(axes, state, own[state], top, box, colour)
        # Lines run from the rules that lead here, along this state's lane, into its heading.
        x, heading = box + _LANE * (lane + 0.5), top + _LINE / 2
        sources = [
            tops[other] + _LINE * (line + 1.6)
            for other in states
            for line, rule in enumerate(own[other])
            if other != state == rule["next_state"]
        ]
        for y in sources:
            axes.plot([box, x, x], [y, y, heading], "-o", color=colour, markevery=[0])
        if sources:
            arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "lw": 1.5}
            axes.annotate("", (box, heading), (x, heading), arrowprops=arrow)
    note = "observation → action. An arrow changes the memory.\nRare cases are left out."
    axes.text(drawn / 2, height, note, ha="center", va="bottom", fontsize=8, color="#555555")


def _drawable(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.loc[[index for index in rows.index if results.details[index].get("rules")]]
    return rows[rows["memory_states"] <= _MOST_STATES]


def _box(axes: Axes, state: int, rules: list[dict], top: float, width: float, colour: str) -> None:
    axes.add_patch(Rectangle((0, top), width, _LINE * (len(rules) + 1.2), fill=False, ec=colour))
    axes.add_patch(Rectangle((0, top), width, _LINE, color=colour))
    heading = f"memory {state}" + " (start)" * (state == 0)
    axes.text(_MARGIN, top + _LINE / 2, heading, va="center_baseline", color="white", weight="bold")
    for line, rule in enumerate(rules):
        axes.text(_MARGIN, top + _LINE * (line + 1.6), _sentence(rule), va="center_baseline")


def _sentence(rule: dict) -> str:
    chance = f" ({rule['chance']:.0%})" if rule["chance"] < 0.95 else ""
    return f"{rule['observation']} → {rule['action']}{chance}"
