from .dqn.fitted_q import fitted_q
from .dqn.q_learning import DQNSettings
from .dqn.result import DQNResult
from .dqn.training import double_dqn, double_dqn_seeds
from .improvement.evaluating import LogEvaluation, evaluate_on_log
from .improvement.improving import improve
from .improvement.result import Improvement
from .lookahead.planning import LookaheadPlan, fvi, greedy, search, tree_search
from .lookahead.settings import FVISettings, SearchSettings, TreeSettings
from .online.loop import Round, learn_online
from .planned import Planned
from .ppo.result import PPOResult
from .ppo.settings import PPOSettings
from .ppo.training import recurrent_ppo, recurrent_ppo_seeds
from .tabular.dynamic_programming import Plan, value_iteration
from .tabular.lstd import lstd_policy_iteration
from .tabular.other_goals import OtherGoals
from .tabular.point_based import BeliefPlan, point_based_value_iteration
from .tabular.regret import RegretSplit, split_regret

__all__ = [
    "BeliefPlan",
    "DQNResult",
    "DQNSettings",
    "FVISettings",
    "Improvement",
    "LogEvaluation",
    "LookaheadPlan",
    "OtherGoals",
    "PPOResult",
    "PPOSettings",
    "Plan",
    "Planned",
    "RegretSplit",
    "Round",
    "SearchSettings",
    "TreeSettings",
    "double_dqn",
    "double_dqn_seeds",
    "evaluate_on_log",
    "fitted_q",
    "fvi",
    "greedy",
    "improve",
    "learn_online",
    "lstd_policy_iteration",
    "point_based_value_iteration",
    "recurrent_ppo",
    "recurrent_ppo_seeds",
    "search",
    "split_regret",
    "tree_search",
    "value_iteration",
]
