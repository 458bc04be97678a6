"""The settings of `fvi`, `search` and `tree_search`. Nothing here loads JAX."""

from dataclasses import dataclass

from vemodels.data.spaces import Spaces
from vemodels.errors import InputError, check_count, check_not_negative, check_positive

_LIMITS = {"hold": 100, "draws": 256, "width": 2048, "depth": 100, "samples": 4096, "rounds": 100}
_LIMITS |= {"simulations": 4096, "particles": 4096}


def check_size(name: str, count: int) -> int:
    if check_count(name, count) > _LIMITS[name]:
        raise InputError(f"{name} must be at most {_LIMITS[name]:,}, not {count:,}.")
    return count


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
        hold: the number of model steps for which a backup repeats its action. By default it is
            ⌈√(0.5 / e)⌉, up to 8, where the choice of action moves a coordinate by e standard
            deviations in one step. e is measured in the planner's `data`, or else in the model.
            For continuous actions the default is at least 2.
        backups: the number of backups. Each gives 1,024 states new targets and makes 16 updates.
        width: the number of units in each of the value network's two hidden layers.
        learning_rate: Adam's learning rate, which falls linearly to 0.
        shrinkage: the penalty on each input's weights, which drops inputs that are not needed.
        draws: the number of rollouts that a decision averages in each member of an ensemble. A
            backup takes about a quarter as many. By default it is 1, or 8 in a stochastic model.
            The policy then takes fewer than 8 if those choose as well in the logged states.
        wariness: how many standard deviations over an ensemble's members are subtracted from an
            action's mean return.
        caution: the probability of terminating with the lowest value, on a step that leads one
            standard deviation beyond the logged states' range. It grows with the squared distance.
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
        depth: the number of actions in a sequence. Each is repeated for `hold` steps.
        samples: the number of sequences that are tried at once.
        rounds: the number of iterations of the cross-entropy method, for continuous actions.
    """

    depth: int = 3
    samples: int = 32
    rounds: int = 2


@dataclass(frozen=True, kw_only=True)
class TreeSettings(FVISettings):
    """How large a tree is, and how a value is learned for a model without one (`FVISettings`).

    Attributes:
        simulations: the number of nodes that are added to the tree for each decision.
    """

    simulations: int = 16
