"""Evaluations as pytest tests: one run and one verdict for each invocation."""
