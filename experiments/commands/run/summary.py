"""What `run` tells a person: values by loss, paired differences, and advice."""

import pandas as pd

from vemodels.experiments.commands.run import predictors
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import groups, interval, paired_difference

_REFERENCES = {
    "empirical_value": "empirical model",
    "true_model_value": "true model",
    "fitted_q_value": "fitted Q",
    "uniform_value": "random",
}
_MOST_LOSSES_WITH_DIFFERENCES = 3  # With more, a row would not fit a terminal.
_FAR_WORSE = 0.25  # As a share of the empirical model's value.


def summarise(results: Results) -> Summary:
    table = results.table
    losses = list(table["loss"].unique())
    by = results.varying(beyond=("loss",)) or ["rank"]
    baseline = next(loss for loss in ("mle", "none", losses[0]) if loss in losses)
    rivals = [loss for loss in losses if loss != baseline]
    lines = []
    for line, rows in groups(table, by):
        line |= {loss: interval(rows["value"][rows["loss"] == loss]) for loss in losses}
        line |= {
            f"{loss} − {baseline}": paired_difference(rows, "loss", loss, baseline)
            for loss in rivals
        }
        line |= {
            # Each loss repeats these, but only seeds are independent.
            name: interval(rows.groupby("seed")[column].mean())
            for column, name in _REFERENCES.items()
            if column in rows and table[column].notna().any()
        }
        lines.append(line)

    seeds = table["seed"].nunique()
    remarks = [
        f"The policy's value in the real task: the mean and 95% interval over {seeds} seeds."
        if seeds > 1
        else "The policy's value in the real task. Run several seeds for intervals."
    ]
    for loss in rivals if seeds > 1 else ():
        slices = [rows for _, rows in groups(table, by)]
        signs = [
            paired_difference(rows, "loss", loss, baseline).sign
            for rows in slices
            if either_beats_random(rows, loss, baseline)
        ]
        remark = (
            f"{loss} − {baseline}, paired by seed: above 0 in {signs.count(1)} of {len(slices)} "
            f"rows, and below 0 in {signs.count(-1)}."
        )
        if idle := len(slices) - len(signs):
            remark += f" In {idle}, neither is clearly better than random, so neither wins."
        remarks.append(remark)
    if "converged" in table and (unfinished := int(table["converged"].eq(False).sum())):
        remarks.append(
            f"{unfinished} of {len(table)} fits were still improving at max_steps; see `converged`."
        )
    remarks += predictors.remarks(results)
    shown = pd.DataFrame(lines)
    if len(losses) > _MOST_LOSSES_WITH_DIFFERENCES:
        shown = shown[[name for name in shown if " − " not in name]]
    return Summary(shown, (*remarks, *_advice(table, [*by, "loss"])))


def either_beats_random(rows: pd.DataFrame, *losses: str) -> bool:
    """Paired by seed, with the interval clear of 0. Results that were stored with no floor pass."""
    if "uniform_value" not in rows:
        return True
    gains = (rows["value"] - rows["uniform_value"]).groupby([rows["loss"], rows["seed"]]).mean()
    return any(interval(gains[loss]).sign > 0 for loss in losses if loss in gains)


def is_far_worse(value: float, empirical_value: float) -> bool:
    return value < empirical_value - _FAR_WORSE * abs(empirical_value) - 1e-9


def _advice(table: pd.DataFrame, by: list[str]) -> list[str]:
    if "empirical_value" not in table:
        return []
    low_rank = table[table["rank"] != "full"]
    poor = [
        rows
        for _, rows in groups(low_rank, by)
        if is_far_worse(rows["value"].mean(), rows["empirical_value"].mean())
    ]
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
    other = "another --basis-size" if tried else "--loss ve --basis improvement"
    return [
        f"Far worse than the empirical model: {where}.",
        f"For a better plan, try a higher --rank, {other}, or --rank full.",
    ]
