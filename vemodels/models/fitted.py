"""What the models share: each is a frozen record of its settings, and fitting gives a copy."""

from copy import copy
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

import numpy as np

from vemodels.data.transitions import Transitions
from vemodels.errors import InputError

_Model = TypeVar("_Model")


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


def record_of(
    history: list[tuple[int, float]], seconds: float, loss: Any, **settings: Any
) -> FitRecord:
    """A network's record, with its last check's loss. It has converged if the last tenth of
    training lowered the loss by under 5% from the tenth before."""
    losses, tenth = [each for _, each in history], max(1, len(history) // 10)
    before = sum(losses[-2 * tenth : -tenth])
    converged = len(losses) > 1 and sum(losses[-tenth:]) >= before - 0.05 * abs(before)
    settings = {"loss": type(loss).__name__} | settings
    return FitRecord(losses[-1], history[-1][0], converged, seconds, tuple(history), settings)


def blank_record(data: Transitions) -> FitRecord:
    """The record of a model whose parameters were given, so that it knows no loss."""
    return FitRecord(np.nan, 0, False, 0.0, settings={"transitions": len(data)})


def with_fit(model: _Model, fit: object) -> _Model:
    """A copy of `model` that holds `fit`. `dataclasses.replace` gives an unfitted model again."""
    fitted = copy(model)
    object.__setattr__(fitted, "_fit", fit)
    return fitted


def fit_of(model: Any) -> Any:
    if model._fit is None:
        name = type(model).__name__
        raise InputError(f"This {name} is not fitted. Use the model that fit() returns.")
    return model._fit


def settings_of(model: Any) -> dict[str, Any]:
    """The arguments that build `model` afresh."""
    return {each.name: getattr(model, each.name) for each in fields(model) if each.init}


def header_of(model: Any) -> dict[str, Any]:
    """The header fields that every model's archive holds."""
    return {
        "settings": settings_of(model),
        "discount": model.discount,
        "record": asdict(model.record),
    }
