"""A job's `rate`, as the time between two starts."""

import re
from datetime import timedelta

# A worker that comes this late may catch up, or a high rate could be reached only by claiming each job by itself.
SLACK = timedelta(milliseconds=50)

_RATE = re.compile(r"(\d+) */ *(\d*) *(s|sec|second|m|min|minute|h|hour|d|day)s?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def spacing(rate: str) -> timedelta:
    """Starts are spread evenly, so that no period has more than its count, even with the slack."""
    found = _RATE.fullmatch(str(rate).strip().lower())
    if not found or not int(found[1]) or not int(found[2] or 1):
        raise ValueError(f'rate must be like "25/s", "100/m", "5/10s", "1000/h" or "50/d", not {rate!r}.')
    period = timedelta(seconds=int(found[2] or 1) * _SECONDS[found[3][0]])
    return max((period + SLACK) / int(found[1]), timedelta(microseconds=1))
