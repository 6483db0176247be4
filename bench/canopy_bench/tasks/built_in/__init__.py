"""The real tasks that ship with the package: NAME.toml is the task file, and NAME.csv pins its data."""
