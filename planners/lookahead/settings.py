"""The settings of `fvi`, `search` and `tree_search`. Nothing here loads JAX."""

from dataclasses import dataclass

from vemodels.errors import InputError, check_count, check_not_negative, check_positive
from vemodels.records.spaces import Spaces

_LIMITS = {"hold": 100, "draws": 256, "width": 2048, "depth": 100, "samples": 4096, "rounds": 100}
_LIMITS |= {"simulations": 4096, "particles": 4096}


def check_size(name: str, count: int) -> int:
    if check_count(name, count) > _LIMITS[name]:
        raise InputError(f"{name} must be at most {_LIMITS[name]:,}, not {count:,}.")
    return count


def check_hold(hold: int) -> None:
    check_size("hold", hold)


def check_tree_takes(spaces: Spaces) -> None:
    if spaces.bounds:
        raise InputError(
            f"Tree search needs discrete actions, but this task has {spaces}. The planner search "
            "takes continuous actions."
        )


@dataclass(frozen=True, kw_only=True)
class FVISettings:
    """How fitted value iteration learns a value from a model.

    Attributes:
        hold: the model steps for which a backup holds its action. By default ⌈√(0.5 / e)⌉, up to
            8, where the choice of action moves a coordinate by e standard deviations in one
            step. e is measured in the planner's `data`, or without data in the model. A continuous
            action is held for at least 2.
        backups: each gives new targets to 1,024 states, and makes 16 updates towards them.
        width: the units of each of the value network's two hidden layers.
        learning_rate: Adam's, which falls linearly to 0.
        shrinkage: the penalty on each input of the network, which drops those that it does not
            need.
        draws: the rollouts of each member that a choice is averaged over. By default 8 in a
            stochastic model, and otherwise 1.
        wariness: a choice is worth its mean return over an ensemble's members, less this many
            standard deviations.
        caution: the chance that a step ends with the lowest value, if it leads one spread beyond
            the logged states' range. It grows with the square of that distance.
    """

    hold: int | None = None
    backups: int = 400
    width: int = 64
    learning_rate: float = 3e-3
    shrinkage: float = 3e-5
    draws: int | None = None
    wariness: float = 0.0
    caution: float = 0.01

    def __post_init__(self) -> None:
        check_count("backups", self.backups)
        check_positive("learning_rate", self.learning_rate)
        check_not_negative("shrinkage", self.shrinkage)
        check_not_negative("wariness", self.wariness)
        check_not_negative("caution", self.caution)
        for name, count in vars(self).items():
            if name in _LIMITS and count is not None:
                check_size(name, count)


@dataclass(frozen=True, kw_only=True)
class SearchSettings(FVISettings):
    """How a search looks ahead at each step, and how its final value is learned (`FVISettings`).

    Attributes:
        depth: the actions of a sequence, each held for `hold` steps.
        samples: the sequences that are tried at once.
        rounds: of the cross-entropy method, for continuous actions.
    """

    depth: int = 3
    samples: int = 32
    rounds: int = 2


@dataclass(frozen=True, kw_only=True)
class TreeSettings(FVISettings):
    """How large a tree is, and how a value is learned for a model without one (`FVISettings`).

    Attributes:
        simulations: the nodes that are added to the tree for each decision.
    """

    simulations: int = 16
