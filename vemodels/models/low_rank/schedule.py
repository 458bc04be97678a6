"""The training schedule and size limit of a tabular model. Importing this loads no JAX."""

from dataclasses import dataclass, replace

from vemodels._support import footprint
from vemodels.errors import InputError, check_count, check_positive

MAX_FACTOR_ENTRIES = 200_000_000


@dataclass(frozen=True)
class Schedule:
    """The loss stalls when it falls by less than the fraction `tolerance` in `check_every` steps.

    The first `rate_cuts` stalls cut the learning rate, and the next one ends the fit. With None,
    the learning rate stays constant for all of `max_steps`.
    """

    learning_rate: float
    max_steps: int
    check_every: int
    tolerance: float
    rate_cuts: int | None

    def __post_init__(self) -> None:
        check_positive("learning_rate", self.learning_rate)
        check_count("max_steps", self.max_steps)
        check_count("check_every", self.check_every)
        check_positive("tolerance", self.tolerance)


_FULL_BATCH = Schedule(0.1, max_steps=3000, check_every=25, tolerance=1e-2, rate_cuts=3)
_PAPER = Schedule(5e-5, max_steps=1_000_000, check_every=10_000, tolerance=1e-3, rate_cuts=None)


def schedule_for(batch_size: int | None, **changes: float | None) -> Schedule:
    """Our schedule, or the paper's if there are minibatches, with the changes that are not None."""
    given: dict = {name: value for name, value in changes.items() if value is not None}
    return replace(_PAPER if batch_size else _FULL_BATCH, **given)


def check_rank(rank: int, pairs: int) -> None:
    if rank * pairs > MAX_FACTOR_ENTRIES:
        raise InputError(
            f"Rank {rank:,} with {pairs:,} state-action pairs is past the limit of "
            f"{MAX_FACTOR_ENTRIES:,} entries a factor. Lower the rank, or use rank full."
        )
    footprint.check_factors(rank, pairs)
