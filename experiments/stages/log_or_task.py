"""The settings of an experiment that takes a log in place of a task."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vemodels._support import registry
from vemodels.experiments.experiment import Experiment
from vemodels.experiments.stages.logs import OR_A_LOG, LogFlags

if TYPE_CHECKING:
    from vemodels.data.transitions import Transitions

_LOG_SUFFIXES = ".csv", ".tsv", ".txt", ".gz", ".parquet", ".feather", ".npz", ".hdf5", ".h5"


@dataclass(frozen=True, kw_only=True)
class LogOrTask(LogFlags, Experiment):
    """A subclass lists in `unused` the settings that do not apply to a log."""

    env: str = field(
        kw_only=False,
        metadata={"help": f"{fields(Experiment)[0].metadata['help']} {OR_A_LOG}", "axis": True},
    )

    def resolve(self) -> Self:
        if not is_log(self.env):
            self.refuse_log_flags(self.env)
            return super().resolve()
        # Only what looks like a path is watched for changes.
        is_bare = type(self.env) is str and Path(self.env).stem == self.env
        cell = replace(self, env=f"./{self.env}" if is_bare else self.env)
        return cell.resolve_for_log()

    def resolve_for_log(self) -> Self:
        raise NotImplementedError

    def all_but(self, *names: str) -> set[str]:
        """Every setting except `names`, `env`, the seed and the log's flags."""
        return vars(self).keys() - {"env", "seed", *vars(self.log_flags()), *names}

    def without_unused(self) -> Self:
        """Reset the unused settings, so that cells that differ only in them merge."""
        unused = self.unused()
        defaults: dict[str, Any] = {f.name: f.default for f in fields(self) if f.name in unused}
        return replace(self, **defaults)

    def log(self) -> tuple[Transitions, list[str]]:
        """The log's steps, and sentences that say how they were read."""
        from vemodels.experiments.stages.shared_sources import read

        return read(self.env, self.log_flags())


def is_log(name: str) -> bool:
    """A built-in task's name wins over a file or folder that is called the same."""
    from vemodels.environments.catalog import is_task_name

    if isinstance(name, registry.Given):
        import pandas as pd

        from vemodels.data.transitions import Transitions

        return isinstance(name.thing, Transitions | pd.DataFrame)
    path = Path(name)
    return not is_task_name(name) and (path.suffix.lower() in _LOG_SUFFIXES or path.exists())
