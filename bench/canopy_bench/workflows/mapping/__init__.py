"""Mapping a scene with a trained result."""
