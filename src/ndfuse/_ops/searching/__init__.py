"""Finding elements and their positions."""
