"""The only code that looks across services."""
