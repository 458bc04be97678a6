"""The shared components from which the networks are built and trained."""
