"""Saved versions of messages and jobs, and whether today's code still reads what those have stored."""
