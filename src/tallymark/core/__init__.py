"""The records, the scorer contract and the errors that every other package shares."""
