import time


def eventually(condition, timeout=30, interval=0.05):
    """Return the condition's first true result, or fail at the deadline."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(interval)
    return result
