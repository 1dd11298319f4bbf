"""Finding the databases that hold an outbox, and connecting to them."""
