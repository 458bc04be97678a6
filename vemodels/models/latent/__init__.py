"""The latent model, and the same learner with no model."""
