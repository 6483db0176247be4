"""Raster files and their grids."""
