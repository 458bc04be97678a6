"""`run --assess`: the columns of `assess`, from fresh transitions of the same task."""

from typing import Any

from vemodels._support.seeds import stream
from vemodels.environments.collection import collect
from vemodels.experiments.commands.run.settings import Run
from vemodels.experiments.stages.shared_fits import SharedFits

_HELD_OUT_STEPS = 5000


def assessed_columns(cell: Run, model: Any, fits: SharedFits) -> dict[str, Any]:
    """All models of one data set are tested on the same steps, with values learned from it."""
    if not cell.horizon:
        return {}
    from vemodels.assessment.errors import learn_values  # They load JAX.
    from vemodels.assessment.held_out import as_seen_by, measure

    seed, hold = int(stream(cell.seed, "held out").integers(2**31)), cell.random_hold or 1
    held_out = fits.once(
        "held out",
        lambda: collect(fits.task, _HELD_OUT_STEPS, seed=seed, starts=cell.starts, hold=hold),
    )
    seen = as_seen_by(model, held_out)
    learned = fits.once(
        ("values", seen.spaces),
        lambda: learn_values(as_seen_by(model, fits.data), seed=cell.seed),
    )
    (row,) = measure(model, seen, learned, [cell.horizon], cell.seed).rows
    return row
