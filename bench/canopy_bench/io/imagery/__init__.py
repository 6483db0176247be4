"""Scenes: what a model is fed."""
