"""Readers of imagery, labels, tables and maps, and the simulator."""
