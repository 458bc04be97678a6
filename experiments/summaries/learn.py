"""The summary of `learn`: the final return by model or loss, as in `run`."""

from vemodels.experiments.results import Results
from vemodels.experiments.summaries import Summary, run, suite


def summarise(results: Results) -> Summary:
    table, remarks, further = run.summarise(results)
    steps = " or ".join(f"{count:,}" for count in results.settings["steps"])
    episodes = " or ".join(f"{count:,}" for count in results.settings.get("episodes", [100]))
    meaning = f"A value is the mean return of {episodes} fresh episodes, after {steps} real steps."
    compared = suite.compare(dict(suite.learners(results)))
    further += (suite.summarise(compared),) if compared else ()
    return Summary(table, (meaning, *remarks), further)
