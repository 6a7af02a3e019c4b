"""Runs trials on Ray. Workers run the engine; the driver hands out work, and alone writes."""
