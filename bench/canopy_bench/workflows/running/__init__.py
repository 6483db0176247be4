"""The parts of `bench run`. `sources` imports no torch, since a dry run uses it too."""
