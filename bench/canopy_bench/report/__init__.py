"""This package turns results into tables, sentences, figures and leaderboards."""
