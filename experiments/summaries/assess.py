"""What `assess` tells a person."""

import pandas as pd

from vemodels.assessment.findings import ERRORS, in_words
from vemodels.experiments.results import Results, Summary

_UNITS = (
    "Errors are root mean squares, with 95% intervals. Those in value and state are in standard "
    "deviations. The trivial model knows neither the actions nor the dynamics."
)


def summarise(results: Results) -> Summary:
    lines = [{"horizon": row["horizon"]} for row in results.rows]
    for line, row in zip(lines, results.rows, strict=True):
        for name in (name for name in ERRORS if row[name] is not None):
            line[name] = f"{row[name]:.3g} ({row[f'{name}_low']:.3g} to {row[f'{name}_high']:.3g})"
            line[f"trivial {name.removesuffix('_error')}"] = f"{row[f'trivial_{name}']:.3g}"
    return Summary(pd.DataFrame(lines), (_UNITS, *in_words(results.rows)))
