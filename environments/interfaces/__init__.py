"""What a task is, and the three forms that the built-in ones take. Start with `task`."""
