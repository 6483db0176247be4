"""Reads other people's prediction tables, whose columns, units and ids have to be worked out and checked."""
