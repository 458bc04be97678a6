"""How summaries and figures speak of the best return, of which only bounds are known."""

import numpy as np
import pandas as pd

_TIGHT = 0.01
_NEGLIGIBLE = 0.02


def describe(rows: pd.DataFrame) -> str:
    """Such as "0.81" or "2.008 to 2.017". Rows from before version 0.2 have no upper bound."""
    lower = f"{rows['optimal_value'].mean():.4g}"
    if "belief_upper" not in rows:
        return f"at least {lower}"
    upper = f"{rows['belief_upper'].mean():.4g}"
    return lower if lower == upper else f"{lower} to {upper}"


def is_loose(rows: pd.DataFrame) -> bool:
    """Whether the bounds are known to lie more than 1% apart."""
    lower = rows["optimal_value"]
    return bool((rows.get("belief_upper", lower) - lower > _TIGHT * lower.abs() + 1e-9).any())


def caveats(rows: pd.DataFrame) -> list[str]:
    if not is_loose(rows) and not (rows["normalized"].astype(float) > 1).any():
        return []
    return [
        "The best return is known only within bounds. Scores and regrets are measured from the "
        "lower bound, so a score can exceed 1."
    ]


def negligible(rows: pd.DataFrame) -> float:
    """A negligible loss of return: 2% of the optimum, or of its gain over random actions.

    The gain alone would allow too much where random actions are ruinous, as on Tiger.
    """
    optimal = rows["optimal_value"].mean()
    lead = max(optimal - rows["random_value"].mean(), 0)
    return _NEGLIGIBLE * float(np.clip(abs(optimal), lead / 200, lead)) + 1e-9
