"""Pins what users' programs may rely on. Run this file to record additions to it."""

import ast
import inspect
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from pathlib import Path

import gymnasium
import pytest

from vemodels.environments.catalog import TASKS
from vemodels.experiments import Results, presets, sweep
from vemodels.experiments.cli import flags
from vemodels.experiments.commands import EXPERIMENTS, TOOLS, find_experiment, find_tool
from vemodels.experiments.stages import parts

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "public-surface.txt"
PACKAGES = [
    "",
    ".losses",
    ".gvd",
    ".markov",
    ".memories",
    ".environments",
    ".planners",
    ".experiments",
]


def signature(function):
    """Names, order, kinds and plain defaults. Annotations may change."""

    def shown(each):
        default = each.default
        is_plain = default is each.empty or isinstance(default, int | float | str | tuple | None)
        return each.replace(annotation=each.empty, default=default if is_plain else ...)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature(map(shown, parameters))).replace("Ellipsis", "...")


def members(cls):
    """What the class and our own bases of it define, or assign to `self`."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("vemodels")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    for tree in (ast.parse(inspect.getsource(base)) for base in ours):
        attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        stored = (node for node in attributes if isinstance(node.ctx, ast.Store))
        names |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    return sorted(name for name in names if not name.startswith("_"))


def names():
    for package in (import_module(f"vemodels{suffix}") for suffix in PACKAGES):
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            assert thing.__doc__, path
            is_exception = isinstance(thing, type) and issubclass(thing, Exception)
            is_protocol = getattr(thing, "_is_protocol", False)
            yield path + ("" if is_exception or is_protocol else signature(thing))
            for member in members(thing) if isinstance(thing, type) else ():
                found = getattr(thing, member, None)
                yield f"{path}.{member}" + (signature(found) if callable(found) else "")


def commands():
    for command in EXPERIMENTS | TOOLS:
        record = find_experiment(command) if command in EXPERIMENTS else find_tool(command)
        assert is_dataclass(record)
        for setting in fields(record):
            default = "" if setting.default is MISSING else f" = {setting.default}"
            yield f"setting {command} {setting.name}{default}"
        given = flags.experiment_flags(record) if command in EXPERIMENTS else flags.of(record)
        yield from (f"flag {command} {name}" for name in given)
    named = {"task": TASKS, "loss": parts.LOSSES, "basis": parts.BASES, "planner": parts.PLANNERS}
    for kind, known in (named | {"preset": presets.available()}).items():
        yield from (f"{kind} {name}" for name in known)


def gymnasium_ids():
    return (f"gymnasium {name}" for name in gymnasium.registry if name.startswith("vemodels/"))


def arguments(line):
    """A line's name, and its arguments in order as (kind, name, default), if it has any."""
    name, bracket, rest = line.partition("(")
    if not bracket or " " in name:
        return line, None
    given = ast.parse(f"def f({rest}: ...").body[0].args
    ordered = [("positional only", each) for each in given.posonlyargs]
    ordered += [("positional", each) for each in given.args]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults + given.kw_defaults
    ordered += [("keyword", each) for each in given.kwonlyargs]
    found = [
        (kind, each.arg, default and ast.unparse(default))
        for (kind, each), default in zip(ordered, defaults, strict=True)
    ]
    rests = {"*": given.vararg, "**": given.kwarg}
    return name, found + [(kind, each.arg, None) for kind, each in rests.items() if each]


def keeps(old, new):
    """Whether `new` is `old` with, at most, optional arguments that no old call can reach."""
    if old is None or new is None:
        return old == new
    places, new_places = ([a for a in each if a[0].startswith("pos")] for each in (old, new))
    if any(kind == "*" for kind, *_ in old) and places != new_places:
        return False
    are_optional = all(default is not None for *_, default in set(new) - set(old))
    return set(old) <= set(new) and new_places[: len(places)] == places and are_optional


def broken(promised, current):
    now, before = dict(map(arguments, current)), {line: arguments(line) for line in promised}
    return {
        line for line, (name, old) in before.items() if name not in now or not keeps(old, now[name])
    }


def pinned(kind):
    lines = PINNED.read_text().splitlines()
    return {line for line in lines if line.startswith("column ") == (kind == "columns")}


def columns():
    """Each experiment's measures. Settings are columns too, and are pinned as settings."""
    small = {"rank": "full", "loss": "mle", "transitions": 1000, "discrepancies": True}
    fresh = [
        sweep("solve", env="catch"),
        sweep("discrepancy", env="t-maze"),
        sweep("run", env="four-rooms", seeds=1, other_goals=1, **small),
        sweep("memory", env="t-maze", objective="none", seeds=1, restarts=1, rounds=1),
        sweep("compare", env="t-maze", objective="none", seeds=1, rank="full", transitions=1000),
    ]
    # PPO takes long to compile, and its own tests read these columns from a fresh run.
    for results in [*fresh, Results.load(ROOT / "docs" / "results" / "ppo-trial")]:
        measures = results.rows[0].keys() - results.settings.keys()
        yield from (f"column {results.command} {name}" for name in measures)


def test_names_signatures_and_flags_are_as_pinned():
    current, promised = {*names(), *commands(), *gymnasium_ids()}, pinned("names")
    assert broken(promised, current) == set()
    # A new name is a promise too, so it must be recorded on purpose.
    assert dict(map(arguments, current)).keys() == dict(map(arguments, promised)).keys()


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=None, *, c=2)", True),
        ("f(a, b=1, *, d=None, c=2)", True),
        ("f(a, d=None, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=3, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1)", False),
        ("f", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_only_a_new_optional_argument_is_no_break(now, is_kept):
    assert bool(broken({"f(a, b=1, *, c=2)"}, {now})) != is_kept


@pytest.mark.slow
def test_columns_are_as_pinned():
    assert set(columns()) == pinned("columns")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "fit {log} --rank 2 --json",
            "loss rank seed train_loss converged held_out_value_error held_out_reward_error "
            "held_out_nll plan_value empirical_value chosen transitions actions states pairs "
            "pairs_logged median_visits",
        ),
        ("plan {model} --json", "state action value"),
    ],
)
def test_the_columns_of_fit_and_plan(cli, line, expected):
    paths = {"log": "examples/machine.csv", "model": "tests/stored/low-rank-v1.npz"}
    words = [word.format_map({k: ROOT / v for k, v in paths.items()}) for word in line.split()]
    assert set(cli("", *words).rows[0]) == set(expected.split())


if __name__ == "__main__":
    surface = {*names(), *commands(), *gymnasium_ids(), *columns()}
    if lost := broken(PINNED.read_text().splitlines(), surface):
        raise SystemExit("These promises are broken:\n" + "\n".join(sorted(lost)))
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface)))
