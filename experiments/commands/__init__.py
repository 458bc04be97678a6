"""The commands. Each is a folder here, with a line in `EXPERIMENTS` or `TOOLS`."""

from typing import Any

from vemodels._support import registry
from vemodels.errors import unknown
from vemodels.experiments.experiment import Experiment

# Name: (record, what it does). Records load on demand, to keep the command line quick.
EXPERIMENTS = {
    "solve": ("solve:Solve", "Compute the exact values of a tabular task."),
    "run": ("run.settings:Run", "Collect data, fit a model by each loss, plan, and evaluate."),
    "learn": ("learn.settings:Learn", "Learn online by acting, refitting and planning in turn."),
    "discrepancy": ("discrepancy.settings:Discrepancy", "Test whether a log or a task is Markov."),
    "memory": ("memory.settings:LearnMemory", "Learn a finite memory, in a task or from a log."),
    "compare": ("compare.settings:Compare", "Find whether the memory or the model loses return."),
    "ppo": ("ppo.settings:PPO", "Train recurrent PPO, with a discrepancy as an auxiliary loss."),
}
# Commands that are not grids of an experiment. Each record has `execute`.
TOOLS = {
    "fit": ("fit.settings:Fit", "Fit a model to your own log of transitions, and save it."),
    "assess": ("assess.settings:Assess", "Measure how value-equivalent a saved model is."),
    "improve": (
        "improve.settings:Improve",
        "Safely improve a log's policy, and estimate its value.",
    ),
    "plan": ("plan.settings:Plan", "Plan in a saved model, and save the policy."),
    "evaluate": ("evaluate.settings:Evaluate", "Evaluate a policy in a task or on a log."),
    "sweep": ("grids:Sweep", "Run a resumable grid of an experiment, from a TOML file."),
    "figures": ("grids:Figures", "Run the preset sweeps and draw the papers' figures."),
    "plot": ("grids:Plot", "Draw stored results again."),
    "list": ("listing:Listing", "List the tasks, losses, bases, planners, memories and presets."),
}
COMMANDS = EXPERIMENTS | TOOLS

# How `vemodels --help` arranges them.
QUESTIONS = {
    "Which loss suits my small model?": ["run"],
    "How far can I trust my model?": ["assess"],
    "How do I get a policy from this environment?": ["learn", "ppo", "evaluate"],
    "What should I do, given this log, and what will it earn?": ["improve", "fit", "plan"],
    "Is my state Markov?": ["discrepancy"],
    "What should my agent remember?": ["memory", "compare"],
    "Other tools:": ["solve", "sweep", "figures", "plot", "list"],
}

# The commands whose records `summarise` and `draw` their stored rows.
REPORTING = EXPERIMENTS | {name: TOOLS[name] for name in ("assess", "improve")}
# The names that their figures can have, which are checked for a user's files before the work.
FIGURES = {
    "run": "value-vs-rank value-vs-basis-size value-vs-transitions median-slices ve-minus-mle "
    "learning-curves what-was-kept other-goals error-vs-return rank-and-policies",
    "learn": "learning-curves suite",
    "discrepancy": "discrepancy-by-observation markov-test markov-test-[0-9]*",
    "memory": "gain-vs-memory return-vs-memory machine-*",
    "compare": "memories-and-models return-and-parts discrepancy-vs-return",
    "ppo": "learning-curves discounted-curves best-curves critic-loss successor-loss "
    "discrepancy-loss",
    "assess": "errors-vs-horizon",
    "improve": "estimates",
}


def find_experiment(command: str) -> type[Experiment]:
    if command in EXPERIMENTS:
        return registry.load(f"{__name__}.{EXPERIMENTS[command][0]}")
    raise unknown("command", command, EXPERIMENTS)


def find_reporting(command: str) -> type[Any]:
    return registry.load(f"{__name__}.{REPORTING[command][0]}")


def find_tool(command: str) -> type[Any]:
    return registry.load(f"{__name__}.{TOOLS[command][0]}")
