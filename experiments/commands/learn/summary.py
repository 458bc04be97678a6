"""The summary of `learn`: the final return by model or loss, as in `run`."""

from vemodels.experiments.commands.learn import suite
from vemodels.experiments.commands.run import summary
from vemodels.experiments.experiment import Summary
from vemodels.experiments.results.folder import Results


def summarise(results: Results) -> Summary:
    table, remarks, further = summary.summarise(results)
    steps = " or ".join(f"{count:,}" for count in results.settings["steps"])
    episodes = " or ".join(f"{count:,}" for count in results.settings.get("episodes", [100]))
    meaning = f"A value is the mean return of {episodes} fresh episodes, after {steps} real steps."
    compared = suite.compare(dict(suite.learners(results)))
    further += (suite.summarise(compared),) if compared else ()
    return Summary(table, (meaning, *remarks), further)
