"""What the models share: each is a frozen record of its settings, and fitting gives a copy."""

from copy import copy
from dataclasses import asdict, fields
from typing import Any, TypeVar

from vemodels.errors import InputError

_Model = TypeVar("_Model")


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
    return {field.name: getattr(model, field.name) for field in fields(model) if field.init}


def header_of(model: Any) -> dict[str, Any]:
    """The header fields that every model's archive holds."""
    return {
        "settings": settings_of(model),
        "discount": model.discount,
        "record": asdict(model.record),
    }
