"""Raster files, whatever they hold: opening, reading, aligning and writing them, and the geometry of their grids."""
