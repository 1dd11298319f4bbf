"""Reads the servers, applies the rules, and takes a second look before it calls anything a violation.

The servers cannot be read at one instant. But if a key's rows are the same in two readings of the databases, they were
so all the while that Kafka and the gateway were read in between, and what disagrees then really does disagree.
"""

import time
from collections.abc import Iterator

from operations.audit import databases, deliveries, event_rules, order_rules
from operations.audit.evidence import Evidence, Window
from operations.audit.gateway import Gateway
from operations.audit.rule import DATABASES, GATEWAY, IN_FLIGHT, KAFKA, VIOLATION, WAITING, Rule
from operations.audit.topics import Topics
from outbox.conf import options
from outbox.errors import Unavailable

RECHECKED = (*event_rules.RULES, *order_rules.RULES)
RULES = (*RECHECKED, order_rules.STOCK_ADDS_UP, *deliveries.RULES)
ROUNDS = 3


class Audit:
    """After `run`, the evidence's table `verdicts` has every finding."""

    def __init__(self, evidence: Evidence, window: Window) -> None:
        self.evidence, self.window = evidence, window
        self.outages: dict[str, str] = {}
        self.examined: dict[str, int] = {}
        self._servers: dict[str, Topics | Gateway] = {
            KAFKA: Topics(evidence, window),
            GATEWAY: Gateway(evidence, window),
        }

    def run(self, pause: float) -> None:
        try:
            self._first_look()
            for _ in range(ROUNDS):
                if self.evidence.count("scope"):
                    time.sleep(pause)
                    self._look_again()
        except Unavailable as outage:
            self.outages[DATABASES] = str(outage)
            return
        self.evidence.sql.execute(
            """INSERT INTO verdicts SELECT key, rule, iif(verdict = ?, ?, verdict),
               detail || iif(verdict = ?, ', but it changed while it was read', '') FROM findings""",
            (VIOLATION, IN_FLIGHT, VIOLATION),
        )

    def checked(self, rule: Rule) -> bool:
        return self.outages.keys().isdisjoint((DATABASES, *rule.needs))

    def _first_look(self) -> None:
        evidence, scoped = self.evidence, self.window != Window()
        databases.read_once(evidence)
        self._read_servers()
        if scoped:
            databases.choose_scope(evidence, self.window)
            evidence.narrow()
        databases.read(evidence, scoped=scoped)
        evidence.index()
        self.examined = {table: evidence.count(table) for table in ("orders", "events", "records", "intents")}
        self.examined["duplicates"] = self.examined["records"] - evidence.count("(SELECT DISTINCT id FROM records)")
        for query in order_rules.STOCK_ADDS_UP.never:
            evidence.sql.execute(
                f"WITH found (key, at, detail) AS ({query}) INSERT INTO verdicts SELECT key, ?, ?, detail FROM found",
                (order_rules.STOCK_ADDS_UP.name, VIOLATION),
            )
        self._judge_deliveries()
        self._judge()
        self._keep_suspects()

    def _judge_deliveries(self) -> None:
        deliveries.read(self.evidence)
        sql, within = self.evidence.sql, "at >= :since AND at < :until"
        counted = sql.execute(f"SELECT count(*) FROM deliveries WHERE {within}", self.window._asdict())
        self.examined["deliveries"] = counted.fetchone()[0]
        for rule in filter(self.checked, deliveries.RULES):
            for verdict, query in _queries(rule):
                sql.execute(
                    f"""WITH hits (key, at, detail) AS ({query})
                        INSERT INTO verdicts SELECT key, :rule, :verdict, detail FROM hits WHERE {within}""",
                    _parameters(rule, verdict) | self.window._asdict(),
                )

    def _look_again(self) -> None:
        evidence = self.evidence
        evidence.fingerprint("earlier")
        self._read_servers()
        databases.read(evidence, scoped=True)
        evidence.narrow()
        evidence.fingerprint("later")
        self._judge()
        still = "key IN (SELECT key FROM earlier JOIN later USING (key, digest))"
        evidence.sql.execute(f"INSERT INTO verdicts SELECT * FROM findings WHERE {still}")
        evidence.sql.execute(f"DELETE FROM findings WHERE {still}")
        self._keep_suspects()

    def _keep_suspects(self) -> None:
        self.evidence.sql.execute("DELETE FROM scope")
        self.evidence.sql.execute("INSERT INTO scope SELECT DISTINCT key FROM findings")

    def _read_servers(self) -> None:
        for name, server in self._servers.items():
            if name not in self.outages:
                try:
                    server.read()
                except Unavailable as outage:
                    self.outages[name] = str(outage)

    def _judge(self) -> None:
        evidence = self.evidence
        withdrawn = "records WHERE id IN (SELECT id FROM recovered WHERE outcome = 'discarded')"
        evidence.sql.execute(f"INSERT OR IGNORE INTO rewritten SELECT key FROM {withdrawn}")
        evidence.sql.execute(f"DELETE FROM {withdrawn}")
        evidence.derive("retired", event_rules.RETIRED.format(horizon=databases.purge_horizon()))
        evidence.derive("facts", event_rules.FACTS)
        evidence.derive("sent", event_rules.SENT)
        evidence.derive("owed", event_rules.OWED)
        databases.read_processed(evidence)
        evidence.derive("unapplied", event_rules.UNAPPLIED)
        evidence.derive("money", order_rules.MONEY)

        evidence.derive("found", "SELECT key, 0 AS at, rule, verdict, detail FROM findings LIMIT 0")
        for rule in filter(self.checked, RECHECKED):
            for verdict, query in _queries(rule):
                evidence.sql.execute(
                    f"""WITH hits (key, at, detail) AS ({query})
                        INSERT INTO found SELECT key, at, :rule, :verdict, detail FROM hits""",
                    _parameters(rule, verdict),
                )
        # Work from outside the window excuses too. With min(), SQLite gives the row that has it: in flight first.
        evidence.derive(
            "excuses",
            f"""SELECT key, min(verdict) AS verdict, detail FROM (
                    SELECT key, verdict, detail FROM found WHERE verdict IN ('{IN_FLIGHT}', '{WAITING}')
                    UNION ALL SELECT key, '{WAITING}', detail FROM ({event_rules.DISCARDS})
                ) GROUP BY key""",
        )
        evidence.sql.execute("DELETE FROM findings")
        evidence.sql.execute(
            f"""INSERT INTO findings SELECT key, rule, coalesce(f.verdict, e.verdict, '{VIOLATION}'),
                    f.detail || iif(f.verdict IS NULL, coalesce('; ' || e.detail, '; nothing is under way for it'), '')
                FROM found f LEFT JOIN excuses e USING (key) WHERE at >= ? AND at < ?""",
            self.window,
        )


def _parameters(rule: Rule, verdict: str | None) -> dict[str, object]:
    ids_kept_since = time.time() - options().keep_processed.total_seconds()
    return {"rule": rule.name, "verdict": verdict, "ids_kept_since": ids_kept_since}


def _queries(rule: Rule) -> Iterator[tuple[str | None, str]]:
    """Each query with its verdict, or with None if that depends on what else is going on for the key."""
    kinds = {VIOLATION: rule.never, None: rule.eventually, IN_FLIGHT: rule.in_flight, WAITING: rule.waiting}
    return ((verdict, query) for verdict, queries in kinds.items() for query in queries)
