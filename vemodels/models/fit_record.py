"""What a fit reports about itself."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class FitRecord:
    """A summary of a model's training.

    Attributes:
        loss: the training loss of the fitted model, on all the data.
        steps: the number of updates.
        converged: whether the loss had stopped falling when training ended.
        seconds: the wall-clock time, including compilation.
        history: (step, loss) at each check.
        settings: the training settings, as JSON values.
    """

    loss: float
    steps: int
    converged: bool
    seconds: float
    history: tuple[tuple[int, float], ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)


def levelled_off(history: list[tuple[int, float]]) -> bool:
    """Whether the last tenth of training lowered the loss by under 5% from the tenth before."""
    losses, tenth = [loss for _, loss in history], max(1, len(history) // 10)
    if len(losses) < 2:
        return False
    before = sum(losses[-2 * tenth : -tenth])
    return sum(losses[-tenth:]) >= before - 0.05 * abs(before)
