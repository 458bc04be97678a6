"""The paper's plot of rank against basis size, for a latent model. Its basis is the number of
random policies whose values it must predict."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vemodels._support.registry import without_keywords
from vemodels.experiments.results import panels, ranges, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import about_seeds, groups

_BASELINE = {"color": style.COLOURS[1], "linestyle": "--", "label": "reconstruction (MLE)"}


def counts(rows: pd.DataFrame) -> pd.Series:
    """Each row's random policies, or NaN under a loss other than muzero."""
    named = map(without_keywords, rows["loss"])
    found = [keys.get("policies", 0) if name == "muzero" else np.nan for name, keys in named]
    return pd.Series(found, rows.index, "Int64")


def draw(results: Results) -> Figure:
    table = results.table.assign(policies=counts(results.table))
    slices = list(groups(table, results.varying(beyond=("loss",))))
    figure, shown = style.grid(slices, columns=4, sharey=True)
    for axes, rows in shown:
        places = panels.positions(axes, rows["policies"].dropna())
        within = ranges.possible(rows, "return")
        series = [(rows.dropna(subset="policies"), style.looks(["muzero"])["muzero"])]
        panels.each_series(axes, series, "policies", "value", places, within)
        panels.level(axes, rows[rows["loss"] == "mle"], "value", within, **_BASELINE)
        panels.level(axes, rows, "uniform_value", within, **style.RANDOM_POLICY)
        axes.set(xlabel="random policies", ylabel="episode return")
    return style.finish(figure, f"The rank is the latent size: {about_seeds(table)}")
