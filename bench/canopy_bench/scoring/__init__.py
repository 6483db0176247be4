"""From a prediction table to a result. Our heads and other people's maps all take this path."""
