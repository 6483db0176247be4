"""Spatial blocks, their outlines, and the role that each has in a fold or a hold-out."""
