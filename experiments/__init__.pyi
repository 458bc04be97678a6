from .commands.learn.measuring import Round, learn
from .plots import plot_curves, plot_panel, plot_rollouts, plot_values
from .results.folder import Results
from .results.style import plot_style
from .sweeps.runner import sweep

__all__ = [
    "Results",
    "Round",
    "learn",
    "plot_curves",
    "plot_panel",
    "plot_rollouts",
    "plot_style",
    "plot_values",
    "sweep",
]
