"""Tasks: imagery, labels on it, and how they are split and scored."""

from canopy_bench.tasks.loading import load_for_run, load_scenes, load_task
from canopy_bench.tasks.splitting.folds import Fold, Role
from canopy_bench.tasks.task import Task

__all__ = ["Fold", "Role", "Task", "load_for_run", "load_scenes", "load_task"]
