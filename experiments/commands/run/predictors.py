"""Which of the errors of `run --assess` predicts a model's return."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vemodels.experiments.results import panels, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups, interval, rank_correlation

_ERRORS = "value_error", "state_error", "reward_error"
_FEWEST_MODELS = 6


def errors_of(rows: pd.DataFrame) -> list[str]:
    """The errors that every row has, if there are enough rows to compare."""
    known = [name for name in _ERRORS if name in rows and rows[name].notna().all()]
    return known if len(rows) >= _FEWEST_MODELS else []


def correlation(rows: pd.DataFrame, error: str) -> float:
    """Spearman's ρ between a low error and a high return."""
    return -rank_correlation(rows, error)


def lost_by_picking(rows: pd.DataFrame, error: str) -> pd.Series:
    """For each seed, the best return minus the return of the model with the lowest error."""
    by_seed = rows.groupby("seed")
    return by_seed["value"].max() - rows["value"][by_seed[error].idxmin()].to_numpy()


def remarks(results: Results) -> list[str]:
    return [
        f"On {key['env']}, a low {error} has a rank correlation of {rho:.2f} with the return, and "
        f"choosing each seed's model by it loses {interval(lost_by_picking(rows, error))} in "
        "return."
        for key, rows in groups(results.table, ["env"])
        for error in errors_of(rows)
        if not np.isnan(rho := correlation(rows, error))
    ]


def draw(results: Results) -> Figure:
    errors, looks = errors_of(results.table)[:2], panels.loss_looks(results)
    tasks = list(groups(results.table, ["env"]))[: style.MAX_PANELS // 2]
    figure, made = style.panels(len(errors) * len(tasks), columns=len(tasks))
    for axes, (error, (key, rows)) in zip(made, product(errors, tasks), strict=True):
        for loss, own in rows.groupby("loss", sort=False):
            axes.scatter(own[error], own["value"], s=16, alpha=0.7, lw=0, **looks[loss])
        title = f"{style.describe(key)}\nrank correlation {correlation(rows, error):.2f}"
        axes.set(xlabel=error.replace("_", " "), ylabel="return", title=title)
    return style.finish(
        figure,
        "Each point is a model. A correlation of 1 means that lower error always earns more.",
    )
