"""Outside calls and timers: a row that commits with its cause, and a worker that runs it outside any transaction."""
