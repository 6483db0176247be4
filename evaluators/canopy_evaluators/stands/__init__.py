"""From a map's held-out residuals to estimates for the polygons on it. docs/maps.md gives the method."""
