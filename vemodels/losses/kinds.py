"""Telling the kinds of loss apart. Only this module inspects a loss, and it loads no JAX."""

from typing import Any, NamedTuple

from vemodels._support.registry import ModelKind
from vemodels.errors import InputError, check_count

# A loss that has several of these is trained by the first.
_ERRORS = "window_error", "value_error", "distribution_error", "next_state_error"
_METHODS = {
    "tabular": ("objective",),
    "neural": (*_ERRORS, "for_data"),
    "latent": ("unroll_error",),
}
_OURS = {
    "tabular": "MLELoss(), VELoss(basis), IteratedVELoss(), ProperVELoss()",
    "neural": "MLELoss(), GaussianLoss(), VELoss(basis), ValueGradientLoss(), ValueRelevanceLoss()",
    "latent": "SelfPredictiveLoss(), MuZeroLoss(), MLELoss()",
}
MAX_STEPS = 100


class LossKind(NamedTuple):
    """How a neural model is trained with a loss.

    Attributes:
        method: the name of the method that gives the error.
        needs_data: it learns from the log first, and `for_data` then gives the training loss.
        stochastic: its model predicts variances, and draws its next states.
        real_units: it sees states as the task gives them, and not standardised.
        steps: the length of its windows, or 0 if it sees single transitions.
    """

    method: str | None
    needs_data: bool
    stochastic: bool
    real_units: bool
    steps: int


def kind_of(loss: Any) -> LossKind:
    method = next((method for method in _ERRORS if hasattr(loss, method)), None)
    stochastic = method == "distribution_error" or bool(getattr(loss, "stochastic", False))
    real_units = method in ("next_state_error", None) and bool(getattr(loss, "real_units", False))
    steps = 0
    if method == "window_error":
        steps = check_count("The steps of a loss on windows", getattr(loss, "steps", None))
        if steps > MAX_STEPS:
            raise InputError(f"A window of {steps:,} steps is past the limit of {MAX_STEPS}.")
    return LossKind(method, hasattr(loss, "for_data"), stochastic, real_units or steps > 0, steps)


def fits(loss: object, kind: ModelKind) -> bool:
    return any(hasattr(loss, method) for method in _METHODS[kind])


def check_fits(loss: object, kind: ModelKind) -> None:
    if isinstance(loss, type) or not fits(loss, kind):
        raise InputError(
            f"{loss!r} is not a loss for a {kind} model. Give {_OURS[kind]}, or an object with the "
            f"method {' or '.join(_METHODS[kind])}."
        )
