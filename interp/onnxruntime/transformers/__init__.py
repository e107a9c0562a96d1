"""The one module of this package that Optimum needs to run a model."""
