"""A safer policy than that of a log, and what a log says that a policy is worth."""
