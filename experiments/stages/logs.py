"""The flags of every command that reads a log."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from vemodels.errors import InputError
from vemodels.experiments.experiment import count, option

if TYPE_CHECKING:
    from vemodels.environments.readers.logs.steps import Log

_FORMATS = "a CSV, Parquet, Feather, .npz or D4RL file, or a Minari folder"
LOG_HELP, OR_A_LOG = f"A log of transitions: {_FORMATS}.", f"Or give a log: {_FORMATS}."
HIDE_NEEDS_A_TASK = "--hide is for a task. Choose a log's state with --columns state=NAME,NAME."
_FEW_ACTIONS = 20
IN_SAMPLE = (
    "These values are in-sample: they come from the data that made the plan, so they overstate "
    "its return. `vemodels improve LOG` scores a policy on held-out episodes."
)


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """A command's settings inherit these."""

    columns: tuple[str, ...] = option(
        (),
        "The log's column names, each as ROLE=NAME, such as state=stock,backlog reward=profit. The "
        "roles are state, action, reward, next_state, terminated, truncated, done, continues, "
        "propensity, episode and step.",
    )
    states: Literal["labels", "vectors"] | None = option(
        None, "Whether the log's states are labels or vectors. By default their columns decide."
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "The log's decimal mark, for numbers such as 1,234 that are ambiguous."
    )
    actions: Literal["discrete", "continuous"] | None = option(
        None, "The kind of the log's numeric actions. By default, fractions are continuous."
    )
    one_step: bool = option(False, "Treat each row of the log as a whole episode, as in a bandit.")
    episode_length: int | None = count(
        "The number of steps after which the log's episodes terminate. The state then includes the "
        "step count, and the discount may be 1."
    )
    lagged: tuple[Literal["action", "reward", "done"], ...] = option(
        (), "The columns that the log records one row late, such as a reward for the step before."
    )
    spellings: Literal["merge", "keep"] | None = option(
        None, "Whether to merge labels that differ only as New and new do, or as 1 and 1.0."
    )
    ends: Literal["terminated", "time-limit"] | None = option(
        None,
        "Why the log's episodes end, if no column says. With time-limit, the longest were cut "
        "short and the others terminated.",
    )
    as_written: bool = option(False, "Keep the usual reading of a log that shows signs of another.")
    after_action: tuple[str, ...] = option(
        (), "Left-out columns that were recorded after the action, and so cannot have driven it."
    )

    def log_flags(self) -> LogFlags:
        """These flags without the command's other settings."""
        return LogFlags(**{each.name: getattr(self, each.name) for each in fields(LogFlags)})

    def refuse_log_flags(self, task: str) -> None:
        if given := [name for name, value in vars(self.log_flags()).items() if value]:
            raise InputError(f"--{given[0].replace('_', '-')} is for a log, not {task}.")

    def open_discrete_log(self, path: str | PathLike[str], discount: float) -> Log:
        """Open a log, and treat fractional actions as discrete if they take only a few values."""
        import numpy as np

        data = (log := self.open_log(path, discount)).data
        if (
            data.bounds
            and not self.actions
            and len(np.unique(data.actions, axis=0)) <= _FEW_ACTIONS
        ):
            return replace(self, actions="discrete").open_log(path, discount)
        return log

    def open_log(self, path: str | PathLike[str], discount: float) -> Log:
        """Its `data` are the transitions, and `describe()` says which column took which role."""
        from vemodels.environments.readers.logs.reader import open_log

        named: dict[str, str] = {}
        for pair in self.columns:
            role, equals, names = pair.partition("=")
            role = role.strip().lower().replace("-", "_")
            if not equals or role in named:
                raise InputError(
                    f"--columns takes each role once, as ROLE=NAME, and not {pair!r}. For several "
                    "columns, write state=stock,backlog."
                )
            named[role] = names
        flags: dict[str, Any] = vars(self.log_flags()) | {"columns": named}
        return open_log(path, discount=discount, **flags)
