"""The one pass over a task's files. `prepare.py` runs its stages in order."""
