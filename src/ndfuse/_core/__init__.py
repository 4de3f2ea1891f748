"""The ways into the engine: apply an operation, take a view, write, read."""
