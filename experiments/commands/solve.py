"""`vemodels solve`: the exact values of a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vemodels import planners
from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments import stages
from vemodels.experiments.settings import Experiment, Outcome, switch


@dataclass(frozen=True, kw_only=True)
class Solve(Experiment):
    """Print the size of a tabular task, and the exact values of its optimal and uniformly random
    policies when the state is fully observed: from the start, and averaged over the states."""

    usual_flags = "belief discount"

    belief: bool = switch("Also bound the best return of an agent that sees only the observations.")

    def resolve(self) -> Self:
        return stages.tasks.resolve(self)

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        from vemodels.planners.tabular.point_based import belief_bounds
        from vemodels.tabular.bellman import uniform_policy

        task = stages.tasks.named(self.env, self.discount)
        if (mdp := task.mdp) is None:
            raise InputError(f"{self.env} has no exact table to solve. Try `vemodels run` on it.")
        optimal = mdp.evaluate(planners.value_iteration(mdp).policy)
        uniform = mdp.evaluate(uniform_policy(mdp.allowed))
        measures = {
            "states": mdp.num_states,
            "actions": mdp.num_actions,
            "observations": task.spaces.observations,
            "discount": mdp.discount,
            "optimal_start_value": mdp.start @ optimal,
            "uniform_start_value": mdp.start @ uniform,
            "optimal_mean_value": optimal.mean(),
            "uniform_mean_value": uniform.mean(),
        }
        if self.belief:
            pomdp = task.pomdp
            lower, upper = belief_bounds(pomdp, progress) if pomdp else [mdp.start @ optimal] * 2
            measures |= {"belief_lower": lower, "belief_upper": upper}
        return Outcome(measures)
