"""The open archives of imagery and GEDI shots: finding their items, and reading parts of their files."""
