"""The jobs that users ask for, each a thin plan over the engine and the store."""
