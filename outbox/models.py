from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from outbox.messages import streams
from outbox.messages.headers import COLUMNS

# The sending side


class Counter(models.Model):
    """The last number that a key has used on a topic. Purged only as `outbox.endings` allows."""

    pk = models.CompositePrimaryKey("aggregate_type", "aggregate_id")
    aggregate_type = models.TextField()  # A stream.
    aggregate_id = models.TextField()
    sequence = models.BigIntegerField()

    def __str__(self) -> str:
        return f"{self.aggregate_type} {self.aggregate_id} at {self.sequence}"


class OutboxEvent(models.Model):
    class Status(models.TextChoices):
        PENDING = "PENDING"
        PROCESSED = "PROCESSED"
        REFUSED = "REFUSED"  # By the broker. The aggregate's later events wait for it.

    # The order of writing, which for one aggregate is also the order of its numbers.
    position = models.BigAutoField(primary_key=True)
    id = models.UUIDField()
    aggregate_type = models.TextField()
    aggregate_id = models.TextField()
    event_type = models.TextField()
    sequence = models.BigIntegerField()
    shard = models.SmallIntegerField()
    topic = models.TextField(db_default="", help_text="Unless it is its aggregate's.")
    # See outbox.debezium.routes. A trigger fills it in for a writer that leaves it out.
    route = models.TextField(null=True)  # noqa: DJ001
    payload = models.BinaryField(null=True)  # Null for a tombstone.
    created_at = models.DateTimeField()

    # Headers are stored as they are sent, so that any relay can pass them through unchanged.
    specversion = models.TextField(db_default="1.0")
    source = models.TextField()
    time = models.TextField()
    padded_sequence = models.TextField()
    correlation_id = models.TextField()
    causation_id = models.TextField()
    hops = models.TextField()
    trail = models.TextField(db_default="")
    content_type = models.TextField()
    traceparent = models.TextField()
    extra_headers = models.JSONField(db_default={})

    status = models.TextField(choices=Status, db_default=Status.PENDING)
    queued_at = models.DateTimeField("queued again at", null=True)
    sent_at = models.DateTimeField(null=True)
    attempts = models.IntegerField(db_default=0, help_text="How often the broker has refused it.")
    retry_at = models.DateTimeField(null=True)
    error = models.TextField(db_default="")
    discarded = models.BooleanField(db_default=False, help_text="An empty placeholder is sent under its number.")

    HEADERS = COLUMNS

    class Meta:
        db_table = "outbox_event"
        verbose_name = "event"
        default_permissions = ["view"]
        permissions = [("republish_outboxevent", "Can republish events")]
        constraints = [
            models.UniqueConstraint(fields=["id"], name="outbox_event_id"),
            models.UniqueConstraint(
                fields=["aggregate_id", "aggregate_type", "sequence", "topic"], name="outbox_event_number"
            ),
        ]
        indexes = [
            models.Index(fields=["shard", "position"], condition=Q(status="PENDING"), name="outbox_event_pending"),
            models.Index(
                fields=["aggregate_id", "aggregate_type"], condition=Q(status="REFUSED"), name="outbox_event_refused"
            ),
            models.Index(fields=["sent_at"], condition=Q(status="PROCESSED"), name="outbox_event_sent"),
        ]

    def __str__(self) -> str:
        return f"{self.event_type} #{self.sequence} of {self.aggregate_type} {self.aggregate_id}"

    @property
    def stream(self) -> str:
        return streams.of(self.aggregate_type, self.topic)

    @property
    def is_forgotten(self) -> bool:
        return self.discarded and self.sent_at is not None and self.value() == b""

    def value(self) -> bytes | None:
        return None if self.payload is None else bytes(self.payload)

    def headers(self) -> dict[str, str]:
        ours = {header: str(getattr(self, column)) for header, column in self.HEADERS.items()}
        return ours | dict(sorted(self.extra_headers.items()))


class RegisteredSchema(models.Model):
    """The registry's id for one version of a message, kept here so that publishing needs no registry."""

    fingerprint = models.TextField(primary_key=True)
    subject = models.TextField()
    schema_id = models.IntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.subject} as schema {self.schema_id}"


# The receiving side


class Offset(models.Model):
    """Where a consumer goes on reading. Kafka's own group offset only mirrors this."""

    pk = models.CompositePrimaryKey("consumer", "topic", "partition")
    consumer = models.TextField()
    topic = models.TextField()
    partition = models.IntegerField()
    topic_id = models.TextField(help_text="Tells a recreated topic from the one that this offset belongs to.")
    next_offset = models.BigIntegerField()
    paused = models.BooleanField(db_default=False, help_text="For a replay.")

    def __str__(self) -> str:
        return f"{self.consumer} at {self.topic}[{self.partition}]:{self.next_offset}"


class MissedRange(models.Model):
    """Records that left Kafka before a consumer had read them."""

    class Cause(models.TextChoices):
        DELETED = "deleted", "Kafka deleted them"
        RECREATED = "recreated", "The topic was recreated"
        TRUNCATED = "truncated", "The log was cut short"

    consumer = models.TextField()
    topic = models.TextField()
    partition = models.IntegerField()
    first_offset = models.BigIntegerField()
    last_offset = models.BigIntegerField(null=True, help_text="Unknown if the log is gone, with whatever it held.")
    cause = models.TextField(choices=Cause, db_default=Cause.DELETED)
    noticed_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        default_permissions = ["view", "delete"]

    def __str__(self) -> str:
        end = " and on" if self.last_offset is None else f"-{self.last_offset}"
        return f"{self.consumer} missed {self.topic}[{self.partition}]:{self.first_offset}{end}"


class SkipCount(models.Model):
    """How many messages of one type a consumer has read and not handed to a handler, for one reason."""

    class Reason(models.TextChoices):
        UNKNOWN_TYPE = "unknown_type", "No class declares this type"
        NO_HANDLER = "no_handler", "The consumer has no handler for it"
        DUPLICATE = "duplicate", "It had arrived before"
        OUTDATED = "outdated", "Its aggregate was past its number"

    consumer = models.TextField()
    aggregate_type = models.TextField()
    event_type = models.TextField()
    reason = models.TextField(choices=Reason)
    messages = models.BigIntegerField()
    last_at = models.DateTimeField("last skipped at")

    class Meta:
        verbose_name = "count of skipped messages"
        verbose_name_plural = "counts of skipped messages"
        default_permissions = ["view"]
        constraints = [
            models.UniqueConstraint(
                fields=["consumer", "aggregate_type", "event_type", "reason"], name="outbox_skipcount_once"
            )
        ]

    def __str__(self) -> str:
        return f"{self.consumer} skipped {self.messages} {self.event_type}"


class Progress(models.Model):
    """The last number that a consumer has applied for an aggregate, and the lock on all its work for that aggregate."""

    pk = models.CompositePrimaryKey("consumer", "aggregate_type", "aggregate_id")
    consumer = models.TextField()
    aggregate_type = models.TextField()
    aggregate_id = models.TextField()
    sequence = models.BigIntegerField(db_default=0)
    newest_time = models.DateTimeField(null=True, help_text="When the newest of the applied events was written.")
    source = models.BigIntegerField(null=True, help_text="A digest of the source whose numbers these are.")

    def __str__(self) -> str:
        return f"{self.consumer} at {self.aggregate_type} {self.aggregate_id} #{self.sequence}"


class ProcessedEvent(models.Model):
    class Outcome(models.TextChoices):
        APPLIED = "applied"
        IGNORED = "ignored"
        DISCARDED = "discarded"

    pk = models.CompositePrimaryKey("event_id", "consumer")
    event_id = models.TextField()
    consumer = models.TextField()
    source = models.BigIntegerField(null=True, help_text="A digest of its source. Without one, it stands for any.")
    outcome = models.TextField(choices=Outcome)
    failures = models.IntegerField()
    handled_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.consumer} {self.outcome} {self.event_id}"


class _NoRows(models.Manager["HandledMessage"]):
    def get_queryset(self) -> models.QuerySet["HandledMessage"]:
        return super().get_queryset().none()


class HandledMessage(models.Model):
    """`ProcessedEvent`'s table for admin, which cannot list a model whose key has two columns."""

    event_id = models.TextField(primary_key=True)
    consumer = models.TextField()
    outcome = models.TextField(choices=ProcessedEvent.Outcome)
    failures = models.IntegerField("failed attempts")
    handled_at = models.DateTimeField()

    objects = _NoRows()  # Or `dumpdata` would write each row a second time.

    class Meta:
        managed = False
        db_table = "outbox_processedevent"
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.consumer} {self.outcome} {self.event_id}"


class ParkedMessages(models.QuerySet["ParkedMessage"]):
    def behind_gaps(self) -> "ParkedMessages":
        """The messages that wait for an event which has not arrived, rather than for one that is failing."""
        same_line = {name: OuterRef(name) for name in ("aggregate_id", "consumer", "aggregate_type")}
        blockers = ParkedMessage.objects.filter(**same_line, state__in=["scheduled", "dead"], passed=False)
        return self.filter(~Exists(blockers), state="waiting")


class ParkedMessage(models.Model):
    """A message that has left Kafka and has not taken effect yet, with everything needed to deliver it again."""

    class State(models.TextChoices):
        WAITING = "waiting"  # For an earlier message of its aggregate.
        SCHEDULED = "scheduled"
        DEAD = "dead"

    consumer = models.TextField()
    event_id = models.TextField()
    event_type = models.TextField()
    aggregate_type = models.TextField()
    aggregate_id = models.TextField()
    sequence = models.BigIntegerField(null=True)

    topic = models.TextField()
    partition = models.IntegerField()
    offset = models.BigIntegerField()
    key = models.BinaryField(null=True)
    value = models.BinaryField(null=True)
    packed_headers = models.BinaryField()
    timestamp = models.BigIntegerField(null=True, help_text="The record's own, in milliseconds since 1970.")

    state = models.TextField(choices=State)
    out_of_turn = models.BooleanField(default=False, help_text="A retry applies it whatever its number.")
    passed = models.BooleanField(default=False, help_text="Its aggregate has gone on without it.")
    replay = models.TextField(db_default="", default="", help_text="In a replay: what becomes of the handler's output.")
    parked_at = models.DateTimeField(auto_now_add=True)
    attempts = models.IntegerField(default=0)
    retry_at = models.DateTimeField(null=True)
    error_kind = models.TextField(default="", help_text="The error without its ids and numbers, to group by.")
    error = models.TextField(default="")
    traceback = models.TextField(default="")

    objects = ParkedMessages.as_manager()

    class Meta:
        default_permissions = ["view"]
        permissions = [("repair_parkedmessage", "Can retry and discard messages")]
        constraints = [
            models.UniqueConstraint(fields=["event_id", "consumer"], name="outbox_parked_once"),
            models.CheckConstraint(
                condition=Q(state="scheduled", retry_at__isnull=False) | ~Q(state="scheduled") & Q(retry_at=None),
                name="outbox_parked_scheduled_has_a_time",
            ),
        ]
        indexes = [
            models.Index(fields=["aggregate_id", "consumer", "state", "sequence", "id"], name="outbox_parked_line"),
            models.Index(fields=["consumer", "retry_at"], condition=Q(state="scheduled"), name="outbox_parked_due"),
        ]

    def __str__(self) -> str:
        return f"{self.event_type or 'Unreadable message'} for {self.consumer}"


class UnparkedMessage(models.Model):
    """What became of a message that was parked, under the number that it had there."""

    id = models.BigIntegerField(primary_key=True)
    consumer = models.TextField()
    event_id = models.TextField()
    event_type = models.TextField()
    aggregate_id = models.TextField()
    outcome = models.TextField(choices=ProcessedEvent.Outcome)
    failures = models.IntegerField()
    handled_at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.event_type or 'Unreadable message'} for {self.consumer}"


class Replay(models.Model):
    """While it is unfinished, its consumer reads nothing new. The command deletes it once it has reported its end."""

    class State(models.TextChoices):
        READING = "reading"
        RUNNING = "running"
        FINISHED = "finished"

    consumer = models.TextField(unique=True)
    since = models.DateTimeField()
    since_as_typed = models.TextField()
    output = models.TextField()
    empties = models.JSONField(help_text="The labels of the models whose rows are deleted before the first handler.")

    state = models.TextField(choices=State, default=State.READING)
    total = models.BigIntegerField(default=0)
    done = models.BigIntegerField(default=0)
    runner = models.TextField(help_text="The process that is making its steps.")
    progressed_at = models.DateTimeField(db_default=Now())
    error = models.TextField(default="", help_text="Why it waits for a person.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"The replay of {self.consumer}"


class ReplayedRecord(models.Model):
    """A copy of a Kafka record, for as long as its replay lasts."""

    consumer = models.TextField()
    event_id = models.TextField()
    aggregate_type = models.TextField()
    aggregate_id = models.TextField()
    about = models.TextField(help_text="Its aggregate's digest.")
    source = models.BigIntegerField()
    sequence = models.BigIntegerField(null=True)
    time = models.DateTimeField(help_text="Its own, unless an earlier record of its partition has a later one.")
    position = models.BigIntegerField(null=True, help_text="From 1, once all are read.")
    record = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["event_id", "consumer"], name="outbox_replayed_once")]
        indexes = [models.Index(fields=["consumer", "position"], name="outbox_replayed_next")]

    def __str__(self) -> str:
        return f"{self.event_id} for {self.consumer}"


# Jobs


class Jobs(models.QuerySet["Job"]):
    def of_key(self, name: str, key: object) -> "Jobs":
        """Those that are unfinished or dead."""
        return self.filter(name=name, key=key, state__in=Job.UNSETTLED).exclude(key="")

    def retrying(self) -> "Jobs":
        return self.filter(ended_at=None).exclude(error="")

    def failed(self) -> "Jobs":
        """Dead, or waiting for a retry."""
        return self.filter(state="dead") | self.retrying().filter(state="scheduled")


class Job(models.Model):
    class State(models.TextChoices):
        SCHEDULED = "scheduled"
        RUNNING = "running"  # Or its worker has died, if it is past its `due_at`.
        DONE = "done"
        DEAD = "dead"
        DISCARDED = "discarded"

    UNSETTLED = (State.SCHEDULED, State.RUNNING, State.DEAD)

    position = models.BigAutoField(primary_key=True)
    id = models.UUIDField()
    name = models.TextField()
    key = models.TextField(db_default="")
    arguments = models.TextField()  # JSON. A jsonb would refuse a NUL in a text, and respell numbers.
    cause = models.TextField(db_default="")
    causation_id = models.TextField("caused by the event", db_default="")
    traceparent = models.TextField(db_default="")
    created_at = models.DateTimeField(db_default=Now())

    state = models.TextField(choices=State, db_default=State.SCHEDULED)
    due_at = models.DateTimeField(null=True, help_text="When it runs next. While it runs, when its lease ends.")
    lease = models.UUIDField(null=True)
    started_at = models.DateTimeField("first started at", null=True)
    ended_at = models.DateTimeField(null=True)
    failures = models.IntegerField(db_default=0)
    losses = models.IntegerField("lost attempts in a row", db_default=0)
    error_kind = models.TextField(db_default="")
    error = models.TextField(db_default="")
    traceback = models.TextField(db_default="")

    objects = Jobs.as_manager()

    class Meta:
        default_permissions = ["view"]
        permissions = [("repair_job", "Can retry and discard jobs")]
        constraints = [
            models.UniqueConstraint(
                fields=["key", "name"], condition=~Q(key="") & Q(started_at=None), name="outbox_job_one_waiting"
            ),
            models.CheckConstraint(
                condition=Q(state="scheduled", due_at__isnull=False, lease=None)
                | Q(state="running", due_at__isnull=False, lease__isnull=False)
                | Q(state__in=["done", "dead", "discarded"], due_at=None, lease=None, ended_at__isnull=False),
                name="outbox_job_due_until_ended",
            ),
        ]
        indexes = [
            models.Index(fields=["name", "due_at"], condition=Q(due_at__isnull=False), name="outbox_job_due"),
            models.Index(
                fields=["key", "name"],
                condition=~Q(key="") & Q(state__in=["scheduled", "running", "dead"]),
                name="outbox_job_key",
            ),
            models.Index(
                fields=["state", "name"], condition=Q(state__in=["running", "dead"]), name="outbox_job_running_or_dead"
            ),
            models.Index(fields=["name"], condition=Q(ended_at=None) & ~Q(error=""), name="outbox_job_retrying"),
            models.Index(fields=["causation_id"], condition=~Q(causation_id=""), name="outbox_job_cause"),
            models.Index(fields=["ended_at"], condition=Q(state__in=["done", "discarded"]), name="outbox_job_ended"),
        ]

    def __str__(self) -> str:
        return f"{self.name} for {self.key}" if self.key else f"{self.name} {self.id}"


class JobLimit(models.Model):
    """The lock under which a job's `concurrency` and `rate` are kept."""

    name = models.TextField(primary_key=True)
    last_start = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


# Both sides


class Heartbeat(models.Model):
    """When a worker last finished some work, or found that it had none. A stalled one does neither."""

    RELAY = "(relay)"  # Any relay, also the one that is a Celery task.
    RUN_RELAY = "(run_relay)"  # That command alone.
    JOBS = "(jobs)"

    pk = models.CompositePrimaryKey("worker", "host")
    worker = models.TextField(help_text="A consumer's name, or RELAY.")
    host = models.TextField()
    at = models.DateTimeField()
    # Running totals of all the worker's processes on this host.
    events = models.BigIntegerField(help_text="Sent by the relay, or read by the consumer.")
    failures = models.BigIntegerField(help_text="Refusals by the broker, or failed attempts of handlers.")

    def __str__(self) -> str:
        return f"{self.worker} on {self.host}"


class ForgottenAggregate(models.Model):
    """Keeps a replay from bringing back what Kafka still holds of it."""

    digest = models.TextField(primary_key=True)
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class Horizon(models.Model):
    """How far the counters of a stream, or a consumer's progress in it, have been purged."""

    pk = models.CompositePrimaryKey("consumer", "aggregate_type")
    consumer = models.TextField(help_text="Empty for the counters.")
    aggregate_type = models.TextField()
    before = models.DateTimeField(null=True, help_text="An aggregate that had ended by then may have lost its row.")
    swept_to = models.TextField(default="", help_text="The key after which the next clean-up goes on.")
    rests_until = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.consumer or 'Counters'} of {self.aggregate_type}"


# These have no table. Each gives a page its place on admin's index.


class Overview(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "overview"
        default_permissions = ()


class Timeline(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "timeline"
        default_permissions = ()


class FlowMap(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "flow map"
        default_permissions = ()
