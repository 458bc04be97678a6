"""`vemodels learn`: act, refit and plan in turn. The scoring episodes never reach the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import vemodels
from vemodels import planners
from vemodels._support.progress import Progress, silent
from vemodels.errors import InputError, check_chance, check_count
from vemodels.experiments import options, parts, stages
from vemodels.experiments.catalog import LOSSES, PLANNERS
from vemodels.experiments.settings import Outcome, axis, count, option


@dataclass(frozen=True, kw_only=True)
class Learn(options.LogFlags, options.MemoryInTask):
    """Learn online. Start with random actions, and then repeat: act, refit the model from its last
    weights, and plan. With --out, each step is stored as it is taken, so the same command resumes,
    and a larger --steps continues."""

    usual_flags = "model steps loss data seeds save out"
    save_help = "A file to save the policy in. With several seeds or settings, the best is saved."
    makes_policy = saves_policy = keeps_steps = True
    only_scoring = "episodes", "curve_episodes", "max_episode_steps"
    protocol: ClassVar[str] = "online"  # A planner resumes each round, so its budget is smaller.

    model: str | None = axis(
        f"{options.MODEL_HELP} The default is latent, or a table if the states are finite, or "
        "neural if another flag needs it."
    )
    loss: str | None = axis(
        f"{options.LOSS_HELP} The default is self-predictive for a latent model, or else mle."
    )
    rank: int | Literal["full"] | None = count(
        "The model's rank, which is full by default, or the size of its latent state.", axis=True
    )
    planner: str | None = axis(
        "The planner, which uses only the model. The default is greedy for a latent model, search "
        "for a neural one, and vi for a table."
    )
    steps: int | None = count(
        "The total number of real environment steps. The default is 5,000 for a neural model, "
        "50,000 for a tabular one, and otherwise 10,000."
    )
    data: str | None = option(
        "A log of this task to start from. Its steps do not count towards --steps."
    )
    rounds: int = count(
        "The number of rounds of acting and refitting. Each gives a point of the learning curve.",
        default=10,
    )
    episodes: int | None = count(
        "The number of episodes that score the final policy. The default is 100."
    )
    max_episode_steps: int | None = options.max_episode_steps()
    exploration: float = option(
        "The probability, at each step, of starting to repeat a random action for a few steps. A "
        "latent or model-free learner takes more while rewards are rare, and less later on.",
        default=0.05,
        check=check_chance,
    )
    curve_episodes: int = count(
        "The number of episodes that score each earlier point of the learning curve.",
        default=2,
        least=0,
    )

    basis: str | None = option(
        "The value functions that the VE loss matches. The default is networks, or improvement for "
        "a tabular model."
    )
    basis_size: int | None = options.basis_size()
    max_steps: int | None = options.max_steps()
    batch_size: int | None = options.batch_size()
    learning_rate: float | None = options.learning_rate()
    model_width: int | None = options.model_width()
    members: int | None = options.members()
    hold: int | None = options.hold()
    wariness: float | None = options.wariness()
    seed: int = options.seed()

    def default_axes(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        seeds = 3 if stages.tasks.named(self.env, self.discount).is_safe_to_copy else 1
        if "model" not in given and _need_a_neural_model(given, stages.tasks.resolve(self)):
            return {"model": "neural", "seeds": seeds}
        return {**parts.own_defaults(given), "seeds": seeds}

    def resolve(self) -> Self:
        from vemodels.environments.collection import MAX_STEPS
        from vemodels.environments.evaluation import USUAL_CAP, USUAL_EPISODES

        if type(self.data) is str and not Path(self.data).exists():
            raise InputError(f"{self.data} does not exist. Give --data a log of this task.")
        cell = stages.tasks.resolve(self)
        if (spaces := stages.tasks.seen_by(cell).spaces).vectors or spaces.bounds:
            cell = cell.with_defaults(model="latent")
            cell = parts.resolve(cell, stages.tasks.seen_by(cell), vectors=True)
            is_neural = parts.name_of(cell.model) == "neural"
            cell = cell.with_defaults(steps=5000 if is_neural else 10_000)
        else:
            cell = cell.with_defaults(steps=50_000, basis="improvement", loss="mle", rank="full")
            cell = parts.resolve(cell.without("batch_size"), vectors=False)
        steps = check_count("steps", cell.steps, most=MAX_STEPS)
        if cell.episodes == USUAL_EPISODES and not stages.tasks.seen_by(cell).time_limit:
            # Scoring may end early by default. With a cap, it runs all that were asked for.
            cell = cell.with_defaults(max_episode_steps=USUAL_CAP)
        return replace(cell, rounds=min(cell.rounds, steps)).with_defaults(episodes=USUAL_EPISODES)

    def measure(self, progress: Progress, checkpoint: Path | None = None) -> Outcome:
        from vemodels.environments.evaluation import USUAL_EPISODES, evaluate
        from vemodels.planners.online.learners import round_ends

        task = stages.tasks.seen_by(self)
        try:
            last = self.learn(lambda _: None, checkpoint, progress)
        except Exception as error:
            error.__notes__ = []  # The library's note is for a caller in Python.
            if checkpoint and getattr(error, "data", None):
                error.add_note(
                    f"The steps so far are in {checkpoint.with_suffix('.steps')}. Run the same "
                    "command to continue from them. If you change the task, pass that file as "
                    "--data."
                )
            raise
        cap = self.max_episode_steps
        how: dict[str, Any] = {"seed": self.seed, "max_episode_steps": cap}
        episodes = None if self.episodes == USUAL_EPISODES else self.episodes
        played = stages.tasks.score(task, last.agent, episodes, progress=progress, **how)
        measures = {
            "steps": last.steps,
            "value": played.mean_return,
            "uniform_value": stages.tasks.score_random(task, episodes, **how).mean_return,
            "discounted_value": played.discounted_value,
            **stages.tasks.cap_columns(played),
            "cpu_seconds": round(last.cpu_seconds, 2),
        }
        # Earlier policies are scored only now, so that scoring never interrupts an episode.
        is_endless = len(played.returns) != self.episodes
        earlier = last.agents[:-1] if self.curve_episodes and not is_endless else ()
        returns = [
            evaluate(task, agent, self.curve_episodes, seed=seed, max_episode_steps=cap).mean_return
            for seed, agent in enumerate(earlier, self.seed * self.rounds)
        ]
        steps = [*round_ends(last.steps, self.rounds)[: len(returns)], last.steps]
        curve = {"steps": steps, "returns": [*returns, played.mean_return]}
        outcome = Outcome(measures, curve, last.agent, last.model, last.data)
        return stages.tasks.with_its_memory(self, outcome)

    def learn(
        self, after_round: Callable[[planners.Round], object], checkpoint: Any, progress: Progress
    ) -> planners.Round:
        task = stages.tasks.seen_by(self)
        if task.spaces.vectors:
            model, loss = parts.blank_model(self), parts.built_loss(self, self.seed)
            planner = parts.choose("planner", self, task=task).found
        else:
            model = _Table(self, None if task.build_pomdp else task.coordinates)
            loss, planner = None, model.plan
        log = stages.logs.read(self.data, self)[0] if self.data else None
        return planners.learn_online(
            task,
            model,
            loss,
            planner,
            self.steps or 0,
            seed=self.seed,
            rounds=self.rounds,
            exploration=self.exploration,
            data=stages.tasks.log_as_seen_by(self, log) if log else None,
            checkpoint=checkpoint,
            after_round=after_round,
            progress=progress,
        )

    @classmethod
    def check_saves(cls, options: Mapping[str, Any], path: Path, out: Path | None) -> None:
        from vemodels.experiments.sweeps.grid import expand

        stages.outputs.check("learn", out, path, options.get("data"))
        for cell in expand(cls, options):
            stages.outputs.check_storable(cell.model)
            if wrapper := stages.tasks.remembered(cell)[1]:
                wrapper.check_storable()


def _need_a_neural_model(given: Mapping[str, Any], cell: Learn) -> bool:
    """Whether the flags are for a model that predicts observations."""
    spaces = stages.tasks.seen_by(cell).spaces
    if not (spaces.vectors or spaces.bounds) or parts.has_learned_memory(given):
        return False
    for_latent = {name for name, entry in LOSSES.items() if entry.models == ("latent",)}
    for_latent |= {"mle"} if spaces.has_images else set()
    return (
        any(flag in given for flag in ("basis", "basis_size", "members", "hold", "wariness"))
        or "full" in given.get("rank", ())
        or any(parts.name_of(each) not in PLANNERS for each in given.get("planner", ()) if each)
        or any(parts.name_of(each) not in for_latent for each in given.get("loss", ()) if each)
    )


@dataclass(frozen=True)
class _Table:
    """A table as the loop's model and planner. Its basis is built anew from each round's log."""

    cell: Learn
    coordinates: Any

    def fit(self, data: vemodels.Transitions, loss: None, *, seed: int, start: Any) -> Any:
        fits = stages.fits.TabularFits(data, seed, coordinates=self.coordinates)
        return fits.fit(self.cell, silent, start)

    def plan(self, model: Any, *, data: vemodels.Transitions, seed: int) -> vemodels.Policy:
        from vemodels.policies import TablePolicy

        fits = stages.fits.TabularFits(data, seed, coordinates=self.coordinates)
        return TablePolicy.of(fits.plan(self.cell, model), data.num_actions)
