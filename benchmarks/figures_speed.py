"""All the tabular figures: figures_speed.py WORKERS [OUT].

Several workers give the time and memory of the whole command. One gives where the time goes.
"""

import os

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")

import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory

import jax.monitoring
from measure import cost_of, print_header, print_row

from vemodels import MDP, LowRankModel, environments
from vemodels.experiments import Results, cli
from vemodels.experiments.stages.fits import TabularFits

spent: Counter[str] = Counter()


def count_as(stage, owner, name):
    """Charge a function's time to `stage`, less what is charged to another within it."""
    function = getattr(owner, name)

    def counted(*arguments, **options):
        began, before = time.perf_counter(), spent.total()
        result = function(*arguments, **options)
        spent[stage] += time.perf_counter() - began - (spent.total() - before)
        return result

    setattr(owner, name, counted)


def count_compiling(event, seconds, **_):
    if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
        spent["compiling"] += seconds


def time_whole(workers, out):
    whole = cost_of("-m", "vemodels", "figures", "--out", out, "--workers", workers, "--json")
    print(f"{whole.seconds:.0f} s, and at most {whole.gigabytes:.2f} GB in a process.")


def time_stages(out):
    jax.monitoring.register_event_duration_secs_listener(count_compiling)
    count_as("collecting", environments, "collect")
    count_as("bases", TabularFits, "basis")
    count_as("fitting", LowRankModel, "fit")
    count_as("planning", TabularFits, "plan")
    count_as("exact evaluation", MDP, "evaluate")
    count_as("drawing", Results, "plot")
    count_as("the rest", cli, "run")
    with redirect_stdout(StringIO()):
        cli.run(["figures", "--out", out, "--workers", "1"])
    print_header("stage", "seconds", "share")
    for stage, seconds in [*spent.most_common(), ("all", spent.total())]:
        print_row(stage, f"{seconds:.0f}", f"{seconds / spent.total():.0%}")


with TemporaryDirectory() as folder:
    workers, out = int(sys.argv[1]) if sys.argv[1:] else 2, (*sys.argv[2:], folder)[0]
    if workers > 1:
        time_whole(workers, out)
    else:
        time_stages(out)
