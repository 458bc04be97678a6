"""Planning in a model alone: fitted value iteration, and search on top of it."""
