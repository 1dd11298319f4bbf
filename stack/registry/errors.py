"""Confluent's error codes. The first three digits of each are its HTTP status."""

from enum import IntEnum


class Code(IntEnum):
    BAD_REQUEST = 400
    UNAUTHORIZED = 401
    NO_SUCH_ROUTE = 404
    METHOD_NOT_ALLOWED = 405
    INCOMPATIBLE_SCHEMA = 409
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    NO_SUBJECT_LEVEL = 40408
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203


class Refusal(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.status = int(str(code)[:3])
        self.body = {"error_code": code, "message": message}
