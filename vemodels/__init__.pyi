from .assessment.findings import Assessment
from .assessment.held_out import Selection, assess, select_model
from .bases.learned_values import LearnedValues
from .bases.random_networks import RandomNetworks
from .bases.tabular import improvement_basis, kmeans_basis, polytope_basis
from .data.replay import Window
from .data.spaces import Spaces
from .data.transitions import Transitions
from .errors import DivergedError, InputError, VemodelsWarning
from .interfaces import Policy, Prediction, World, WorldModel
from .losses.basis_free import IteratedVELoss, ProperVELoss, ValueGradientLoss
from .losses.gaussian import GaussianLoss
from .losses.latent import LatentLoss, MuZeroLoss, SelfPredictiveLoss
from .losses.mle_and_ve import MLELoss, VELoss
from .losses.protocols import NeuralLoss, SequenceLoss, StochasticLoss, TabularLoss, ValueAwareLoss
from .losses.relevance import LinearScreenLoss, ValueRelevanceLoss, importances
from .models.fitted import FitRecord
from .models.latent.model import LatentModel, ModelFree
from .models.low_rank.factors import Factors
from .models.low_rank.model import LowRankModel
from .models.neural.model import NeuralModel
from .storage.archive import load, save
from .storage.worlds import register_format
from .tabular.bellman import TabularModel
from .tabular.mdp import MDP
from .tabular.pomdp import POMDP, Memory

__version__: str
__all__ = [
    "MDP",
    "POMDP",
    "Assessment",
    "DivergedError",
    "Factors",
    "FitRecord",
    "GaussianLoss",
    "InputError",
    "IteratedVELoss",
    "LatentLoss",
    "LatentModel",
    "LearnedValues",
    "LinearScreenLoss",
    "LowRankModel",
    "MLELoss",
    "Memory",
    "ModelFree",
    "MuZeroLoss",
    "NeuralLoss",
    "NeuralModel",
    "Policy",
    "Prediction",
    "ProperVELoss",
    "RandomNetworks",
    "Selection",
    "SelfPredictiveLoss",
    "SequenceLoss",
    "Spaces",
    "StochasticLoss",
    "TabularLoss",
    "TabularModel",
    "Transitions",
    "VELoss",
    "ValueAwareLoss",
    "ValueGradientLoss",
    "ValueRelevanceLoss",
    "VemodelsWarning",
    "Window",
    "World",
    "WorldModel",
    "assess",
    "importances",
    "improvement_basis",
    "kmeans_basis",
    "load",
    "polytope_basis",
    "register_format",
    "save",
    "select_model",
]
