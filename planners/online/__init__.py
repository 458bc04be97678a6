"""Learning online: `loop.py` drives one of the `learners.py` in a task."""
