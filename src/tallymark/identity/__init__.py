"""Tells whether the user's code, and the data that it uses, are the same in two runs."""
