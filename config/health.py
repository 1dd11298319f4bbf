"""Exits with 0 if a worker on this host has made progress lately, which one that is dead or stalled has not."""

# A container runs this every few seconds, so it loads no Django app and imports only the one client that it needs.

import argparse
import math
import os
import socket
import sys

from django.conf import settings

from config import telemetry
from config.services import CONSUMERS, SERVICES

RELAY = "(relay)"  # Heartbeat.RELAY, which cannot be imported without the apps.
_AGE = "SELECT extract(epoch FROM now() - at)::float FROM outbox_heartbeat WHERE (worker, host) = (%s, %s)"


class Unhealthy(Exception):
    pass


def check(process: str, databases: list[str], limit: float) -> None:
    if process == "relay":
        for alias in databases:
            _require(f"The relay of {alias}", _heartbeat_age(RELAY, alias), limit)
    elif process.startswith("consumer-"):
        name = process.removeprefix("consumer-")
        own = [alias for alias in databases if name.partition("-")[0] == alias]
        _require(f"The consumer {name}", min(_heartbeat_age(name, alias) for alias in own or databases), limit)
    else:
        _require(f"Celery's {process}", _celery_age(process), limit)


def _require(worker: str, age: float, limit: float) -> None:
    if age > limit:
        since = "yet" if math.isinf(age) else f"for {age:.0f} s"
        raise Unhealthy(f"{worker} has made no progress on {socket.gethostname()} {since}.")


def _heartbeat_age(worker: str, alias: str) -> float:
    import psycopg

    config = settings.DATABASES[alias]
    if not config.get("NAME"):
        raise Unhealthy(f"{alias.upper()}_DATABASE_URL is not set.")
    parameters = {key.lower(): config[key] for key in ("HOST", "PORT", "USER", "PASSWORD") if config[key]}
    parameters |= {key: value for key, value in config["OPTIONS"].items() if key not in ("pool", "server_side_binding")}
    try:
        with psycopg.connect(dbname=config["NAME"], **parameters | {"connect_timeout": 2}) as connection:
            row = connection.execute(_AGE, [worker, socket.gethostname()]).fetchone()
    except psycopg.Error as error:
        raise Unhealthy(f"The database {alias} cannot be read: {error}") from error
    return row[0] if row else math.inf


def _celery_age(role: str) -> float:
    telemetry.import_redis_without_the_sdk()
    from redis import RedisError

    from operations import celery_progress

    try:
        return celery_progress.age(role, socket.gethostname())
    except RedisError as error:
        raise Unhealthy(f"Redis cannot be read: {error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m config.health", description=__doc__)
    parser.add_argument("process", choices=["relay", "worker", "beat", *(f"consumer-{name}" for name in CONSUMERS)])
    parser.add_argument("--max-age", type=float, default=20, metavar="SECONDS", help="Default: 20.")
    parser.add_argument("--database", action="append", choices=SERVICES, help="As given to run_relay.")
    options = parser.parse_args()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    configured = [alias for alias in SERVICES if settings.DATABASES[alias].get("NAME")]
    try:
        check(options.process, options.database or configured or list(SERVICES), options.max_age)
    except Unhealthy as reason:
        sys.exit(str(reason))
    print("ok")


if __name__ == "__main__":
    main()
