"""Uncertainty heads, their registry and the shift loss."""
