"""The local stack: real servers as child processes, for development and tests. Start at `stack.runtime`."""
