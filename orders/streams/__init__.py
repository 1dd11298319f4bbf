"""Live status: the history of an order over HTTP, as a list and as server-sent events."""
