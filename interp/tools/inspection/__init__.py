"""Static analysis of a model: its types, costs and plan, without running it."""
