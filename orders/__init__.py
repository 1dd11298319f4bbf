"""Takes orders and decides how each one ends."""
