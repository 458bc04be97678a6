"""Reading and writing a user's logs. Start with `reader`.

file ─formats─▶ Source of columns ─steps, spaces─▶ Transitions ─doubts─▶ Log
"""
