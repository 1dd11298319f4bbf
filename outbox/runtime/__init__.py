"""What long-running processes share: loops, threads, pacing and heartbeats."""
