"""The flags of every command that reads a log."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vemodels.errors import InputError, check_count
from vemodels.experiments.experiment import option

if TYPE_CHECKING:
    from vemodels.environments.readers.logs.steps import Log

LOG_HELP = "A log: CSV, Parquet, Feather, .npz, a D4RL file or a Minari folder."
_FEW_ACTIONS = 20
IN_SAMPLE = (
    "These values are in-sample: they come from the data that made the plan, so they overstate "
    "what it earns. `vemodels improve LOG` scores a policy on held-out episodes."
)


@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """A command's settings inherit these."""

    columns: tuple[str, ...] = option(
        (),
        "Your log's own names, each as ROLE=NAME, such as state=stock,backlog reward=profit. The "
        "roles are state, action, reward, next_state, terminated, truncated, done, continues, "
        "propensity, episode, step.",
    )
    states: Literal["labels", "vectors"] | None = option(
        None, "What the log's states are. By default the columns decide, and the summary says how."
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "The log's decimal mark, where its numbers leave that in doubt."
    )

    actions: Literal["discrete", "continuous"] | None = option(
        None,
        "What the log's actions are, if they are numbers. By default fractions are continuous.",
    )
    one_step: bool = option(False, "Each row of the log is a whole episode, as in a bandit.")
    episode_length: int | None = option(
        None,
        "The log's episodes terminate after this many steps. The state then counts the steps, and "
        "the discount may be 1.",
        check=check_count,
    )
    lagged: tuple[Literal["action", "reward", "done"], ...] = option(
        (), "What the log holds one row late, such as the reward that led to the row's state."
    )

    def refuse_log_flags(self, task: str) -> None:
        if given := [each.name for each in fields(LogFlags) if getattr(self, each.name)]:
            raise InputError(f"--{given[0].replace('_', '-')} is for a log, not {task}.")

    def open_discrete_log(self, path: str | PathLike[str], discount: float) -> Log:
        """For a command that needs discrete actions. A few fractions are taken as such."""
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
        from vemodels.environments.readers.logs.reading import open_log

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
        given = {each.name: getattr(self, each.name) for each in fields(LogFlags)}
        given["columns"] = named
        return open_log(path, discount=discount, **given)


def check_writable(
    flag: str, path: Path | None, source: Path, what: str, *, made: Path | None = None
) -> None:
    """Refuse, before any work, a file that cannot be written or is the command's own `source`.

    Args:
        what: the source's kind, such as "log".
        made: a folder that will exist by then.
    """
    if path and (path.is_dir() or not (path.parent.is_dir() or path.parent == made)):
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if not (path and path.exists() and source.exists()):
        return
    if path.samefile(source) or source.resolve() in path.resolve().parents:
        raise InputError(f"{flag} would overwrite the {what} {source}. Name another file.")
