"""The losses by name."""

from vemodels._support.registry import Part

LOSSES = {
    "mle": Part("vemodels.losses.mle_and_ve:MLELoss", ("tabular", "neural", "latent")),
    "gaussian": Part("vemodels.losses.gaussian:GaussianLoss", ("neural",)),
    "ve": Part("vemodels.losses.mle_and_ve:VELoss"),
    "iterated-ve": Part("vemodels.losses.basis_free:IteratedVELoss"),
    "proper-ve": Part("vemodels.losses.basis_free:ProperVELoss", ("tabular",)),
    "value-gradient": Part("vemodels.losses.basis_free:ValueGradientLoss", ("neural",)),
    "value-relevance": Part("vemodels.losses.relevance:ValueRelevanceLoss", ("neural",)),
    "linear-screen": Part("vemodels.losses.relevance:LinearScreenLoss", ("neural",)),
    "muzero": Part("vemodels.losses.latent:MuZeroLoss", ("latent",)),
    "self-predictive": Part("vemodels.losses.latent:SelfPredictiveLoss", ("latent",)),
    "none": Part("vemodels.losses.latent:no_loss", ("none",)),
}
