"""The figures of `compare`: the return and what loses it, and discrepancies against the return."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.figures import panels, style
from vemodels.experiments.figures.panels import Panel
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.compare import is_stepped, model_settings
from vemodels.experiments.summaries.statistics import about_seeds, rank_correlation

_DISCREPANCIES = "total_discrepancy", "sr_discrepancy", "reward_discrepancy"
_LABELS = {"value": "return", "rank": "model rank", "sr_discrepancy": "successor discrepancy"}
_LABELS |= {"memory_part": "memory's part", "model_part": "model's part"}
_OF_THE_MEMORY = {"color": "black", "marker": "o", "label": None}
_MEMORY = "objective", "memory_states", "memory"


def draw(results: Results) -> dict[str, Figure]:
    if is_stepped(results):
        return {"memories-and-models": _by_memory(results)}
    by = [name for name in results.varying() if name not in (*_MEMORY, "loss", "rank")]
    task = style.describe({"env": results.rows[0]["env"]}) + ": " if "env" not in by else ""
    names = [" memory, ".join(_memory_name(row).rsplit(", ", 1)) for row in results.rows]
    table = results.table.assign(agent=names)
    title = f"{task}the return that is lost by the memory, and by a small model\n"
    title += f"The model loses the gap from its curve to the shading ({about_seeds(table)})."
    # Three columns give each task a row of its own, with the three usual memories.
    lost = panels.arrange(
        results, table, [*by, "agent"], title, _lost_return, columns=3, sharey=True
    )
    title = f"{task}each point is one memory, loss, rank and seed"
    draws = (partial(_scatter, x=x) for x in _DISCREPANCIES)
    scattered = panels.arrange(results, table, by, title, *draws, columns=3)
    return {"return-and-parts": lost, "discrepancy-vs-return": scattered}


def _by_memory(results: Results) -> Figure:
    table, shown = results.table, ("value", "history_gain", "value_error")
    draws = (partial(_against_memory, x="memory", y=y) for y in shown)
    figure = panels.arrange(results, table, ["env"], about_seeds(table), *draws, columns=3)
    for axes in *figure.axes[::3], *figure.axes[2::3]:  # The middle panel names the task.
        axes.set_title("")
    return figure


def _against_memory(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str) -> None:
    settings = model_settings(results)
    names = [style.describe({name: row[name] for name in settings}) for row in results.rows]
    places, series = panels.positions(axes, rows[x], _label(x)), panels.split(rows, names)
    axes.set_ylabel(_label(y))
    if y == "value_error":
        series.append((rows.assign(value_error=rows["trivial_value_error"]), style.TRIVIAL_MODEL))
    # Only a state that is learned forgets more with one model than with another.
    is_shared = y == "history_gain" and rows.groupby(["memory", "seed"])[y].nunique().max() <= 1
    shown = [(rows, _OF_THE_MEMORY)] if is_shared else series
    panels.each_series(axes, shown, x, y, places, results.points)
    if y == "value":
        panels.level(axes, rows, "uniform_value", **style.RANDOM_POLICY)


def _lost_return(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    places = panels.positions(axes, rows["rank"], "model rank")
    series = panels.split(rows, results.table["loss"])
    panels.each_series(axes, series, "rank", "value", places, results.points)
    optimal, full_rank = rows["optimal_value"].mean(), rows["empirical_value"].mean()
    attainable = optimal - rows["memory_regret"].mean()
    axes.axhline(optimal, **style.OPTIMAL)
    # In the rows of version 0.1, the memory's regret includes the planner's.
    label = "lost by the memory" + " or the planner" * ("planner_regret" not in rows)
    axes.axhspan(attainable, optimal, color="#D9D9D9", lw=0, zorder=0.6, label=label)
    if "planner_regret" in rows:
        label = "lost by the planner"
        axes.axhspan(full_rank, attainable, color="#F6E8B1", lw=0, zorder=0.6, label=label)
    axes.axhline(rows["random_value"].mean(), **style.RANDOM_POLICY)
    axes.set_ylabel("return")


def _values(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str) -> None:
    rows = rows.round({y: 9})  # Else an axis magnifies rounding.
    places = panels.positions(axes, rows[x].dropna(), _label(x))
    series = panels.split(rows, list(map(_memory_name, results.rows)))
    panels.each_series(axes, series, x, y, places, results.points)
    if y == "value":
        for own, look in series:
            pale = {"color": look["color"], "alpha": 0.3, "label": None, "gid": look["label"]}
            axes.axhline(own["empirical_value"].mean(), **style.EMPIRICAL_MODEL | pale)
        axes.plot([], **style.EMPIRICAL_MODEL)
        axes.axhline(rows["optimal_value"].mean(), **style.OPTIMAL)
        axes.axhline(rows["random_value"].mean(), **style.RANDOM_POLICY)
    else:
        axes.update_datalim([(0, 0)], updatex=False)
    axes.autoscale(axis="y")
    axes.set_ylabel(_label(y))


def _scatter(axes: Axes, results: Results, rows: pd.DataFrame, x: str) -> None:
    for own, look in panels.split(rows, results.table["loss"]):
        axes.scatter(own[x], own["value"], s=12, alpha=0.55, lw=0, **look)
    rho = rank_correlation(rows, x)
    found = "no variation to rank" if np.isnan(rho) else f"Spearman ρ = {rho:+.2f}"
    axes.set(xlabel=_label(x), ylabel="return", title=f"{axes.get_title()}\n{found}".strip())


def _label(column: str) -> str:
    return _LABELS.get(column, column.replace("_", " "))


def _memory_name(row: dict) -> str:
    if row["objective"] == "none":
        return "no memory"
    return f"{row.get('memory') or style.label(row['objective'])}, {row['memory_states']} states"


def panels_of(results: Results) -> dict[str, Panel]:
    if results.rows[0].get("stepped"):
        spans = "model", "loss", "rank"
        return {"values": Panel(_against_memory, spans, {"x": "memory", "y": "value"})}
    scatter = Panel(_scatter, (*_MEMORY, "loss", "rank"), {"x": "total_discrepancy"})
    values = Panel(_values, _MEMORY, {"x": "rank", "y": "value"})
    return {"values": values, "discrepancy-vs-return": scatter}
