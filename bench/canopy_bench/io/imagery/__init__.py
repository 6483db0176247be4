"""Scenes, which are a model's input: from the files that a task names to pixels on one grid."""
