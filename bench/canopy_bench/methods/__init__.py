"""Everything that gets a row in a table."""
