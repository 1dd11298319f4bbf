"""Topics, headers and clients: what the relay and the inbox share."""
