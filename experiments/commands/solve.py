"""`vemodels solve`."""

from dataclasses import dataclass

from vemodels._support.progress import Progress
from vemodels.errors import InputError
from vemodels.experiments.experiment import Experiment, Outcome, Summary, option
from vemodels.experiments.results.folder import Results


@dataclass(frozen=True, kw_only=True)
class Solve(Experiment):
    """Print the size of a tabular task, and the exact values of its optimal and uniformly random
    policies when the state is fully observed: from the start, and averaged over the states."""

    usual_flags = "belief discount"

    belief: bool = option(
        False, "Also bound the best return of an agent that sees only the observations."
    )

    def measure(self, progress: Progress) -> Outcome:
        from vemodels.experiments.sweeps.sharing import task
        from vemodels.planners.tabular.dynamic_programming import value_iteration
        from vemodels.planners.tabular.point_based import belief_bounds
        from vemodels.tabular.bellman import uniform_policy

        env = task(self.env, self.discount)
        if env.mdp is None:
            raise InputError(f"{self.env} has no exact table to solve. Try `vemodels run` on it.")
        mdp = env.mdp
        optimal = mdp.evaluate(value_iteration(mdp).policy)
        uniform = mdp.evaluate(uniform_policy(mdp.allowed))
        bounds = {}
        if self.belief:
            pomdp = env.pomdp
            lower, upper = belief_bounds(pomdp, progress) if pomdp else [mdp.start @ optimal] * 2
            bounds = {"belief_lower": lower, "belief_upper": upper}
        return Outcome(
            {
                "states": mdp.num_states,
                "actions": mdp.num_actions,
                "observations": env.spaces.observations,
                "discount": mdp.discount,
                "optimal_start_value": mdp.start @ optimal,
                "uniform_start_value": mdp.start @ uniform,
                "optimal_mean_value": optimal.mean(),
                "uniform_mean_value": uniform.mean(),
                **bounds,
            }
        )

    @classmethod
    def summarise(cls, results: Results) -> Summary:
        remarks = [_bounds(row) for row in results.rows if row.get("belief")]
        return Summary(results.table.drop(columns="belief", errors="ignore"), tuple(remarks))


def _bounds(row: dict) -> str:
    lower, upper = row["belief_lower"], row["belief_upper"]
    share = (upper - lower) / (max(abs(lower), abs(upper)) or 1)
    found = f"between {lower:.6g} and {upper:.6g}, a gap of {share:.2%}"
    return (
        f"From observations alone, the best return on {row['env']} is "
        f"{found if share > 1e-6 else format(lower, '.6g')}."
    )
