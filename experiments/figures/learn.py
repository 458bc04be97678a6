"""Return against real steps: a panel for each task, and a line for each model or loss."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results, learner_names
from vemodels.experiments.summaries import suite
from vemodels.experiments.summaries.learn import episodes_scored
from vemodels.experiments.summaries.statistics import about_seeds, iqm


def draw(results: Results) -> dict[str, Figure]:
    by = results.varying(beyond=("model", "loss")) or ["env"]
    earlier = " or ".join(f"{count:,}" for count in results.settings.get("curve_episodes", [2]))
    title = f"Online learning: {about_seeds(results.table)}\n"
    title += f"Each seed's last point averages {episodes_scored(results)} episodes"
    title += "." if earlier == "0" else f", and each earlier one {earlier}."
    figure = panels.arrange(results, results.table, by, title, _curves, sharey=True)
    figures = {"learning-curves": figure}
    if compared := suite.compare(dict(suite.learners(results))):
        figures["suite"] = draw_suite(compared, results.points)
    return figures


def _curves(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    for own, look in panels.split(rows, learner_names(results.rows)):
        seeds = [results.details[index] for index in own.index]
        panels.curve(axes, seeds, "returns", results.points, **look)
    panels.label_steps(axes, "real steps")
    panels.level(axes, rows, "uniform_value", **style.RANDOM_POLICY)
    axes.set_ylabel("episode return")


def draw_suite(comparisons: suite.Comparisons, points: bool = False) -> Figure:
    looks = style.looks(name for runs in comparisons.values() for name in runs)
    figure, made = style.panels(len(comparisons), columns=2, sharey=True)
    for axes, (tasks, runs) in zip(made, comparisons.items(), strict=True):
        for name, own in runs.items():
            value, low, high = iqm(own.scores, draws=2000)
            axes.plot(own.steps, value, **looks[name])
            axes.fill_between(own.steps, low, high, color=looks[name]["color"], alpha=0.18, lw=0)
            if panels.shows_seeds(own.scores, points):
                seeds = iqm(own.scores[:, :, None], draws=1).value
                panels.seed_lines(axes, own.steps, seeds, looks[name])
        axes.axhline(1, label="reference", **style.REFERENCE_LINE)
        axes.axhline(0, **style.RANDOM_POLICY)
        axes.set(title=tasks, ylabel="IQM of scores")
        panels.label_steps(axes, "real steps")
    return style.finish(figure, "The suite: interquartile means with 95% bootstrap intervals")


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {"curves": panels.Panel(_curves, ("model", "loss"))}
