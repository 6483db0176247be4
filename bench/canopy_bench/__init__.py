"""Benchmark the uncertainty of canopy height models."""
