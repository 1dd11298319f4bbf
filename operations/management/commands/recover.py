from collections.abc import Iterator
from contextlib import closing
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import OperationalError
from redis import RedisError

from inventory import catalogue
from operations.audit import report
from operations.audit.auditor import Audit
from operations.audit.databases import SERVICES
from operations.audit.evidence import Evidence, Window
from operations.audit.rule import VIOLATION, WAITING
from operations.recovery import numbers, search, services
from operations.recovery.services import Note
from outbox import PermanentError, Unavailable
from outbox.debezium import health
from outbox.monitoring.words import counted
from payments import customers, outcomes
from payments.stripe_client import TryAgain

NEEDS_A_PERSON, INCOMPLETE = 1, 3
ROUNDS = 5  # A service that is running goes on reusing numbers until its turn comes.


class Command(BaseCommand):
    help = (
        "After a database was restored or failed over: reconcile it with Kafka, the other services and the gateway. "
        "Safe to repeat. Exits 1 if something needs a person, and 3 if it could not finish."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--yes", action="store_true", help="Without it, only say what was lost.")

    def handle(self, *, yes: bool, **_: Any) -> None:
        try:
            found = search.search()
            for service, keys in sorted(found.keys.items()):
                self.stdout.write(f"{service} has lost events of {counted(len(keys), 'aggregate', 'aggregates')}.")
            if not found.keys:
                self.stdout.write("No database has lost an event that Kafka has.")
            if not yes:
                self.stdout.write("Nothing was changed. Add --yes to recover.")
                return
            count = sum(self._tell(*note) for note in self._recover(found))
        except (Unavailable, TryAgain, OperationalError, RedisError, PermanentError) as error:
            raise CommandError(f"The recovery is unfinished. Run it again. {error}", returncode=INCOMPLETE) from None
        if count:
            raise CommandError(f"Recovered, but a person has to look at {count:,}.", returncode=NEEDS_A_PERSON)
        self.stdout.write("Recovered. Nothing needs a person. Start any process that you have stopped.")

    def _tell(self, subject: str, text: str) -> int:
        """At once, since another run would not say it again."""
        line = f"{subject}: {text}"
        self.stdout.write(f"NEEDS A PERSON {line if line.isprintable() else repr(line)}")
        return 1

    def _recover(self, found: search.Found) -> Iterator[Note]:
        for number, ids in customers.relink().items():
            yield f"customer {number}", f"The gateway has {', '.join(ids)}. In admin, enter the one with their cards."
        for _ in range(ROUNDS):
            for service in services.TABLES:
                yield from services.recover(service, found)
            numbers.withdraw_from_inboxes()
            if retried := numbers.retry_dead_letters():
                self.stdout.write(f"Retrying {counted(retried, 'dead letter', 'dead letters')}.")
            if not found.keys or not (found := search.search()).keys:
                break
        else:
            raise Unavailable("A service keeps reusing numbers. Stop its processes.")
        catalogue.cache.clear()
        outcomes.cache.clear()
        yield from services.protect_user_ids()
        for service in SERVICES:
            if (debezium := health.check(service)) and debezium.problem:
                yield f"Debezium for {service}", debezium.problem
        yield from _audited()


def _audited() -> Iterator[Note]:
    with closing(Evidence()) as evidence:
        audit = Audit(evidence, Window())
        audit.run(pause=1)
        for verdict in (VIOLATION, WAITING):
            yield from ((key, detail) for _, key, detail in report.findings(audit, verdict))
    if audit.outages:
        raise Unavailable(" ".join(audit.outages.values()))
