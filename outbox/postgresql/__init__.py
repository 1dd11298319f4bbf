"""The database backend: Django's own, with a pool that recovers at once."""
