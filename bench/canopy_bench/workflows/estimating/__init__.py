"""Estimating stands with a trained result."""
