import json
import time
from itertools import islice
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from benchmarks.project.queues import QUEUES


class Command(BaseCommand):
    help = "Run a queue's worker. With --enqueue, add jobs instead, and print when each began to commit."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", choices=QUEUES)
        parser.add_argument("--enqueue", type=int, metavar="COUNT")
        parser.add_argument("--rate", type=float, help="A transaction for each job, and so many a second.")

    def handle(self, *, name: str, enqueue: int | None, rate: float | None, **_: Any) -> None:
        queue = QUEUES[name]()
        if enqueue is None:
            queue.work()
            return
        commits: list[float] = []
        numbers, started = iter(range(enqueue)), time.monotonic()
        while batch := list(islice(numbers, 1 if rate else 500)):
            time.sleep(max(0, started + batch[0] / rate - time.monotonic()) if rate else 0)
            with transaction.atomic():
                for number in batch:
                    queue.enqueue(number)
                commits += [time.time()] * len(batch)
        self.stdout.write(json.dumps(commits))
