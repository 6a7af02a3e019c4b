"""Compares several models on one prompt."""
