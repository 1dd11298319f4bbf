"""Prometheus metrics. They are read from the servers at each scrape, so every process gives the same."""
