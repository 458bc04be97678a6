from .functions import (
    calibrated_value_error,
    categorical_nll,
    expected_value_error,
    proper_value_error,
    squared_error,
    value_error,
    value_gradient_error,
)
from .gaussian import gaussian_nll
from .latent import LatentStep, muzero_error, reconstruction_error, self_predictive_error
from .relevance import relevance_weights, weighted_error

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
