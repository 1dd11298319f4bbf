"""Prometheus metrics. They are read from the servers at each scrape, so every web process gives the same."""
