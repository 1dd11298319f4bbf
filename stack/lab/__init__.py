"""The offset lab: four consumers are killed at the same message, and their effects are counted."""
