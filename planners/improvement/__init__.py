"""Safe policy improvement and off-policy evaluation from a log."""
