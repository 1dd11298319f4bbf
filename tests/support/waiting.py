import time


def eventually(condition, timeout=30, interval=None):
    """Return the condition's first true result, or fail at the deadline.

    By default it asks less often as time passes, since asking takes a core from what it waits for.
    """
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, f"still {result!r} after {timeout} s"
        time.sleep(min(max(0.05, waited / 8), 0.5) if interval is None else interval)
    return result
