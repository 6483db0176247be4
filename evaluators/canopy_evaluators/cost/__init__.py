"""What a model costs: operations, time and memory. The only evaluators that need torch."""
