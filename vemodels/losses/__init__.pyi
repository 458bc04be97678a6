from .functions import (
    calibrated_value_error,
    categorical_nll,
    expected_value_error,
    gaussian_nll,
    proper_value_error,
    relevance_weights,
    squared_error,
    value_error,
    value_gradient_error,
    weighted_error,
)
from .latent import LatentStep, muzero_error, reconstruction_error, self_predictive_error

__all__ = [
    "LatentStep",
    "calibrated_value_error",
    "categorical_nll",
    "expected_value_error",
    "gaussian_nll",
    "muzero_error",
    "proper_value_error",
    "reconstruction_error",
    "relevance_weights",
    "self_predictive_error",
    "squared_error",
    "value_error",
    "value_gradient_error",
    "weighted_error",
]
