"""The cost of a head on a backbone, always on fresh weights and never through a cache."""
