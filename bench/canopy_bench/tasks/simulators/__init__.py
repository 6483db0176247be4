"""The simulated tasks, `demo` and `change`, which need no geospatial library."""
