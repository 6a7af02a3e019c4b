"""The built-in scorers, one module for each family, and their names."""
