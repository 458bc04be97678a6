"""The assumptions behind a value from a log, as far as they can be tested."""

import warnings
from typing import Any

from vemodels.environments.readers.logs.steps import Log
from vemodels.errors import InputError, VemodelsWarning
from vemodels.experiments.results import findings
from vemodels.markov.testing import markov_test
from vemodels.records import episodes
from vemodels.records.order import check_order
from vemodels.records.transitions import Transitions

_MOST_STEPS = 200_000


def check_assumptions(
    log: Log, memory: Any, seed: int, estimates_disagree: bool | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Columns for each row, and the details from which a summary is written."""
    columns, finding, is_not_markov = _test_markov(log.data, memory, seed)
    checks = {
        "the log may need an option that it was not given": log.is_in_doubt,
        "the rows are not in order": not episodes.is_in_order(log.data),
        "the state is not Markov": is_not_markov,
        "the direct and the weighted estimates disagree": estimates_disagree,
    }
    failed = [name for name, has_failed in checks.items() if has_failed]
    return columns | {"failed_assumptions": len(failed)}, {"markov": finding, "failed": failed}


def _test_markov(data: Transitions, memory: Any, seed: int) -> tuple[dict[str, Any], str, bool]:
    data = data[:_MOST_STEPS]
    try:
        check_order(data)
    except InputError:
        why = "the log's rows are not in order, or its episodes are one step long"
        blank = dict.fromkeys(("p_value", "history_gain", "verdict"))
        return blank, f"It was not run, since {why}.", False
    test = markov_test(data, memory, by_depth=False, seed=seed)
    if test.has_failed:
        warnings.warn(
            "The state is not Markov, so the values and the policy may be wrong. `vemodels "
            "discrepancy LOG --memory none last-action frames,count=2` looks for a better state, "
            "which --memory then uses.",
            VemodelsWarning,
            stacklevel=1,
        )
    found = {"p_value": test.p_value, "history_gain": test.history_gain.share}
    return found | {"verdict": test.verdict}, findings.in_words(test), test.has_failed
