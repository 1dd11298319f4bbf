"""Every call to the schema registry, through Confluent's client."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from django.db import connections

from outbox import events
from outbox.avro.schemas import SchemaError, fingerprint
from outbox.conf import databases, options
from outbox.errors import Unavailable
from outbox.models import RegisteredSchema

FETCH_TIMEOUT = 2.0  # A consumer waits inside its transaction, and an operator in front of a page.
REGISTER_TIMEOUT = 30.0
_SCHEMA_NOT_FOUND = 40403
_REFUSALS = (409, 422)
_DENIALS = (401, 403)
_URL = re.compile(r"\s*(?P<scheme>https?://)(?:(?P<credentials>.*)@)?(?P<address>\S+)\s*")


class NotFound(ValueError):
    """The registry has no such schema, or hides it. `require_access` tells which."""


def fetch(url: str, schema_id: int) -> str:
    """Raise NotFound if the registry says that there is no such schema, and Unavailable if it does not say."""
    client = _client(url, FETCH_TIMEOUT)
    try:
        return client.get_schema(schema_id).schema_str or ""
    except Exception as error:
        # Any other 404 comes from a proxy or a wrong URL, and would make a dead letter of every message.
        if isinstance(error, SchemaRegistryError) and error.error_code == _SCHEMA_NOT_FOUND:
            raise NotFound(f"the registry has no schema {schema_id} that this user may read") from error
        raise _outage(error) from error


def require_access(url: str, name: str) -> None:
    """Raise Unavailable if there is evidence that the registry withholds every schema of records of this name.

    Karapace answers for a schema that the user may not read as for one that does not exist. It also lists only the
    subjects that the user may read, so one that is listed puts the blame on the message.
    """
    client = _client(url, FETCH_TIMEOUT)
    _, listed = _ask(partial(client.get_subjects, deleted=True))
    if any(subject.rpartition(".")[2] == name for subject in listed or ()):
        return
    package = options().avro_package
    subject = f"{package}.{name}"
    ours = any(it.__name__ == name and f"{it.__module__}.".startswith(f"{package}.") for it in events.registry.values())
    if (
        (ours and _was_registered(subject))
        or (ours and _ask(partial(client.get_versions, subject))[0] in _DENIALS)
        # Later versions deny a subject as missing too, but not the global setting. An empty registry would give it.
        or (not listed and _ask(client.get_compatibility)[0] in _DENIALS)
    ):
        raise Unavailable(
            f"The schema registry shows no schema of {name or 'this record'}. Give its user read access to "
            f"{subject if ours else 'that subject'}, or restore the registry if it has lost its schemas."
        )


def _ask(call: Callable[[], Any]) -> tuple[int, Any]:
    """The HTTP status and the answer, which is None for a refusal."""
    try:
        return 200, call()
    except Exception as error:
        if isinstance(error, SchemaRegistryError) and error.http_status_code in (*_DENIALS, 404, 405):
            return error.http_status_code, None
        raise _outage(error) from error


def _was_registered(subject: str) -> bool:
    # Each outbox has the same rows, and a consumer should not come to depend on another's database.
    aliases = [alias for alias in databases() if connections[alias].connection is not None] or databases()
    return any(RegisteredSchema.objects.using(alias).filter(subject=subject).exists() for alias in aliases[:1])


def register(schemas: list[dict[str, Any]], mode: str) -> list[RegisteredSchema]:
    """Register each schema under its record's name, since several share a topic. The rows are not saved yet."""
    client, rows = _client(options().schema_registry_url, REGISTER_TIMEOUT), []
    for schema in schemas:
        subject = f"{schema['namespace']}.{schema['name']}"
        try:
            client.set_compatibility(subject, mode)
            schema_id = client.register_schema(subject, Schema(json.dumps(schema), "AVRO"))
        except Exception as error:
            if isinstance(error, SchemaRegistryError) and error.http_status_code in _REFUSALS:
                raise SchemaError(f"The registry refuses {subject} under {mode}: {error}") from error
            raise _outage(error) from error
        rows.append(RegisteredSchema(fingerprint=fingerprint(schema), subject=subject, schema_id=schema_id))
    return rows


def store(rows: list[RegisteredSchema], using: str) -> None:
    """Earlier versions keep their rows, for the old code that still runs during a deployment."""
    RegisteredSchema.objects.using(using).bulk_create(
        rows, update_conflicts=True, unique_fields=["fingerprint"], update_fields=["schema_id"]
    )


@cache
def _client(urls: str, timeout: float) -> SchemaRegistryClient:
    parts = [match for url in urls.split(",") if (match := _URL.fullmatch(url))]
    if len(parts) <= urls.count(","):
        raise Unavailable("Set OUTBOX['SCHEMA_REGISTRY_URL'] to an http(s) URL, with any credentials percent-encoded.")
    # httpx logs each URL that it calls, so the credentials must not stay in it.
    config = {"url": ",".join(it["scheme"] + it["address"] for it in parts), "timeout": timeout, "max.retries": 0}
    if credentials := parts[0]["credentials"]:
        user, _, password = credentials.partition(":")
        config["basic.auth.user.info"] = f"{unquote(user)}:{unquote(password)}"
    return SchemaRegistryClient(config)


def _outage(error: Exception) -> Unavailable:
    if isinstance(error, SchemaRegistryError):
        return Unavailable(f"The schema registry answers with HTTP {error.http_status_code}.")
    return Unavailable(f"The schema registry is unreachable: {error!r}")
