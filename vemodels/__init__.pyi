from .assessment.assessing import Assessment, assess
from .assessment.selection import Selection, select_model
from .bases.learned_values import LearnedValues
from .bases.random_networks import RandomNetworks
from .bases.tabular import improvement_basis, kmeans_basis, polytope_basis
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
from .records.bellman import TabularModel
from .records.mdp import MDP
from .records.pomdp import POMDP, Memory
from .records.spaces import Spaces
from .records.transitions import Transitions
from .records.windows import Window
from .storage.saving import load, save
from .storage.worlds import register_format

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
