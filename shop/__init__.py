"""The page that customers see. It is a client of the HTTP API, and imports no service."""
