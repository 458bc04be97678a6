"""The summary of `run`: values by loss or model, their paired differences, and advice."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vemodels.experiments.results import Results, Summary, learner_names
from vemodels.experiments.summaries.statistics import (
    groups,
    interval,
    over_seeds,
    paired_difference,
    rank_correlation,
)

_REFERENCES = {
    "empirical_value": "empirical model",
    "true_model_value": "true model",
    "fitted_q_value": "fitted Q",
    "uniform_value": "random",
}
_ERRORS = "value_error", "state_error", "reward_error"
_FEWEST_MODELS = 6
_MOST_IN_ONE_TABLE = 3  # With more losses, the differences get a table of their own.
_FAR_WORSE = 0.25  # As a share of the empirical model's value.
_SMALL_GAIN = 0.25  # As a share of the random return's size, or of a learned model's gain over it.


def by_learner(results: Results) -> Results:
    """A copy in which each row's loss also tells its model from the others."""
    named = zip(results.rows, learner_names(results.rows), strict=True)
    return replace(results, rows=[row | {"loss": name} for row, name in named])


def baseline_and_rivals(results: Results) -> tuple[str, list[str]]:
    losses = list(results.table["loss"].unique())
    preferred = results.baseline or "none", "mle", losses[0]
    baseline = next(loss for loss in preferred if loss in losses)
    return baseline, [loss for loss in losses if loss != baseline]


def summarise(results: Results) -> Summary:
    results = by_learner(results)
    table = results.table
    losses = list(table["loss"].unique())
    # Models with different default ranks must still share a line.
    by = results.varying(beyond=("loss",)) or ["env" if table["rank"].nunique() > 1 else "rank"]
    baseline, rivals = baseline_and_rivals(results)
    lines, slices = zip(*groups(table, by), strict=True)
    for line, rows in zip(lines, slices, strict=True):
        line |= {loss: interval(rows["value"][rows["loss"] == loss]) for loss in losses}
        for loss in rivals:
            line[f"{loss} − {baseline}"] = paired_difference(rows, "loss", loss, baseline)
        for column, name in _REFERENCES.items():
            if column in rows and table[column].notna().any():
                # Each loss repeats these, but only seeds are independent.
                line[name] = interval(rows.groupby("seed")[column].mean())

    seeds = table["seed"].nunique()
    meaning = f"These are the policies' values in the real task, {over_seeds(table)}."
    remarks = [meaning if seeds > 1 else f"{meaning} Run several seeds for intervals."]
    has_gru = any(str(row.get("memory")).startswith("gru") for row in results.rows)
    if "dqn_steps" in table and table["dqn_steps"].notna().any() and not has_gru:
        remarks.append("DQN acts in the real task, and learns from the model's predictions.")
    remarks += about_true_mdp(table)
    if failed := sum(map(_fails_in_true_task, slices)):
        where = "" if failed == len(slices) else f" in {failed} of {len(slices)} rows"
        remarks.append(
            f"The planner gains little over random actions even in the true task{where}, so the "
            f"comparison {'there ' * bool(where)}means nothing. Give it more steps, or try another."
        )
    for loss in rivals if seeds > 1 else ():
        judged = [rows for rows in slices if either_beats_random(rows, loss, baseline)]
        signs = [paired_difference(rows, "loss", loss, baseline).sign for rows in judged]
        remark = (
            f"{loss} − {baseline}, paired by seed, is clearly above 0 in {signs.count(1)} of "
            f"{len(slices)} rows, and clearly below 0 in {signs.count(-1)}."
        )
        if idle := len(slices) - len(signs):
            remark += f" In {idle} of them, neither is clearly better than random, so neither wins."
        remarks.append(remark)
    if "converged" in table and (unfinished := int(table["converged"].eq(False).sum())):
        remarks.append(
            f"{unfinished} of {len(table)} fits were still improving at max_steps; see `converged`."
        )
    remarks += _about_errors(results) + _advice(table, [*by, "loss"])
    shown = pd.DataFrame(lines)
    if len(losses) <= _MOST_IN_ONE_TABLE:
        return Summary(shown, tuple(remarks))
    differences = [f"{loss} − {baseline}" for loss in rivals]
    below = Summary(shown[[*by, *differences]])
    return Summary(shown.drop(columns=differences), tuple(remarks), (below,))


def about_true_mdp(rows: pd.DataFrame) -> list[str]:
    """A sentence for a summary or a figure, if a loss had more than the data."""
    sources = rows[rows["loss"] != "mle"].get("basis_source", pd.Series()).dropna()
    if "true" not in set(sources):
        return []
    subject = "The basis" if sources.nunique() == 1 else "With basis source true, the basis"
    return [f"{subject} comes from the true MDP, which MLE never sees."]


def _fails_in_true_task(rows: pd.DataFrame) -> bool:
    """Whether its gain over random actions is far below a learned model's, or small and unclear."""
    if not {"true_model_value", "uniform_value"} <= set(rows.dropna(axis=1)):
        return False
    random = rows["uniform_value"]
    gain = interval((rows["true_model_value"] - random).groupby(rows["seed"]).mean())
    learned = (rows["value"] - random).groupby(rows["loss"]).mean().max()
    return gain.mean <= _SMALL_GAIN * max(learned, 0 if gain.sign > 0 else abs(random.mean()))


def either_beats_random(rows: pd.DataFrame, *losses: str) -> bool:
    """Whether any of these losses clearly beats random actions, or the rows cannot tell."""
    if "uniform_value" not in rows:
        return True
    gains = (rows["value"] - rows["uniform_value"]).groupby([rows["loss"], rows["seed"]]).mean()
    return any(interval(gains[loss]).sign > 0 for loss in losses if loss in gains)


def is_far_worse(value: float, empirical_value: float) -> bool:
    return value < empirical_value - _FAR_WORSE * abs(empirical_value) - 1e-9


def what_to_try(tried_improvement: bool) -> str:
    other = "another --basis-size" if tried_improvement else "--loss ve --basis improvement"
    return f"For a better plan, try a higher --rank, {other}, or --rank full."


def _advice(table: pd.DataFrame, by: list[str]) -> list[str]:
    if "empirical_value" not in table:
        return []
    slices = (rows for _, rows in groups(table[table["rank"] != "full"], by))
    poor = [x for x in slices if is_far_worse(x["value"].mean(), x["empirical_value"].mean())]
    if not poor:
        return []
    worse = pd.concat(poor)
    where = "; ".join(
        " on ".join(key.values()) + f" at rank {', '.join(map(str, sorted(set(rows['rank']))))}"
        for key, rows in groups(worse, ["loss", "env"] if "env" in by else ["loss"])
    )
    if set(by) - {"env", "loss", "rank"}:
        where += ", in one row or more"
    tried = ((worse["loss"] == "ve") & (worse["basis"] == "improvement")).any()
    return [f"These plans are far worse than the empirical model's: {where}.", what_to_try(tried)]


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


def _about_errors(results: Results) -> list[str]:
    """Which of the errors of `--assess` predicts a model's return."""
    return [
        f"On {key['env']}, a low {error} has a rank correlation of {rho:.2f} with the return, and "
        f"choosing each seed's model by it loses {interval(lost_by_picking(rows, error))} in "
        "return."
        for key, rows in groups(results.table, ["env"])
        for error in errors_of(rows)
        if not np.isnan(rho := correlation(rows, error))
    ]
