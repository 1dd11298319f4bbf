"""The HTTP edge that every service shares: reading requests, reporting errors, and the OpenAPI page."""
