"""One JSON object for each log line."""

import logging
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

from config import process
from outbox import tracing

# Django attaches the request with its query string, and Celery a task's arguments.
_PRIVATE = ("request", "data")


class Formatter(JsonFormatter):
    def __init__(self) -> None:
        super().__init__(reserved_attrs=[*RESERVED_ATTRS, *_PRIVATE])

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        log_data.update(
            time=datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            level=record.levelname,
            process=process.name(),
            logger=record.name,
            message=record.message,
            **tracing.log_fields(),
        )
        super().add_fields(log_data, record, message_dict)


class OnceAMinute(logging.Filter):
    """Without Redis, beat would log a traceback for every tick of every task."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if is_due := record.created - self._logged_at.get(place, 0) > 60:
            self._logged_at[place] = record.created
        return is_due
