"""Learning online: acting in a task, refitting a model, and planning in it again."""
