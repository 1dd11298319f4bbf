"""Fetches records, also those whose header names kafka-python cannot decode."""

from types import SimpleNamespace
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBatch


class EscapedName(str):
    """A header's name, with a backslash escape for each byte that is not UTF-8."""


class LenientRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def _unpack_records(self, partition: Any, records: Any, *deserializers: Any) -> Any:
        def next_batch() -> Any:
            batch = records.next_batch()
            if type(batch) is DefaultRecordBatch:
                batch.__class__ = _LenientBatch
            return batch

        return super()._unpack_records(partition, SimpleNamespace(next_batch=next_batch), *deserializers)


class _LenientBatch(DefaultRecordBatch):  # type: ignore[misc]
    __slots__ = ()

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            self._buffer: bytes = _LenientBytes(self._buffer)  # type: ignore[misc]
            return super()._read_msg()


class _LenientBytes(bytes):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _LenientBytes(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        try:
            return super().decode(encoding)
        except UnicodeDecodeError:
            return EscapedName(super().decode(encoding, "backslashreplace"))
