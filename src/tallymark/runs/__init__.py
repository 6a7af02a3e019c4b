"""A run: its request, the engine that carries it out, and its results."""
