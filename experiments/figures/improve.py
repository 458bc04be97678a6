"""Each candidate's held-out value, beside its in-sample value and the logging policy's value."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.improve import failed_assumptions

_VALUES = "logged_value", "held_out_value", "in_sample_value"


def draw(results: Results) -> dict[str, Figure]:
    chosen = next(row for row in results.rows if row["chosen"])
    title = f"The log {'supports' if chosen['changed_states'] else 'does not support'} a change"
    if failed_assumptions(results):
        title = "A check failed, so these estimates may be wrong"
    by = ["loss", "rank"] if results.table["loss"].notna().any() else []
    figure = panels.arrange(results, results.table, by, title, _estimates, sharey=True)
    # One huge interval may run off the axes, so that it does not flatten the others.
    points = [row[name] for row in results.rows for name in _VALUES]
    points += [chosen[end] for end in ("low", "high") if chosen[end] is not None]
    if span := max(points) - min(points):
        bottom, top = figure.axes[0].get_ylim()
        figure.axes[0].set_ylim(max(bottom, min(points) - span), min(top, max(points) + span))
    return {"estimates": figure}


def _estimates(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    places = panels.positions(axes, rows["min_visits"], "visits needed to trust an action")
    x = rows["min_visits"].map(places).to_numpy()
    logged, values, claims, lows, highs = rows[[*_VALUES, "low", "high"]].to_numpy(float).T
    axes.axhline(logged[0], **style.REFERENCE_LINE, label="logging policy")
    axes.plot(x, claims, "x", color=style.COLOURS[1], markersize=6, label="in-sample estimate")
    margins = np.nan_to_num([values - lows, highs - values]).clip(0)
    label = "held out, 95% interval"
    axes.errorbar(x, values, margins, fmt="o", color=style.COLOURS[0], capsize=3, label=label)
    if (chosen := rows["chosen"].to_numpy()).any():
        axes.plot(x[chosen], values[chosen], "ko", fillstyle="none", markersize=12, label="chosen")
    axes.set_ylabel("discounted return")


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {"estimates": panels.Panel(_estimates, ("min_visits",))}
