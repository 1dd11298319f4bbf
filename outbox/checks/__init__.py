"""Django system checks, so that bad configuration fails at start-up with its fix."""
