"""How much 100 failing aggregates slow the 900 that share their partition.

./dev test tests/outbox/bench_failing_neighbours.py -s
"""

import time
from contextlib import closing
from statistics import median

import pytest

from outbox.conf import Options
from outbox.inbox.reader import Reader
from outbox.models import ParkedMessage
from tests.outbox import tally
from tests.outbox.views import read_until, records
from tests.support import kafka

NAMES, LENGTH, RUNS = 1000, 30, 5
FAILING = {f"n{name}" for name in range(0, NAMES, 10)}


def healthy_per_second(name, fails_at):
    consumer, healthy, times = tally.Consumer(name, using=tally.DB), set(), []

    @consumer.on(tally.Counted)
    def write_one_row(event):
        tally.sql("INSERT INTO effects (name, number) VALUES (%s, %s)", event.name, event.number)
        if fails_at.get(event.name) == event.number:
            raise RuntimeError("it always fails")
        if event.name not in FAILING:
            healthy.add(event)
            times.append(time.monotonic())

    with closing(Reader(consumer)) as reader:
        read_until(reader, lambda: len(healthy) == (NAMES - len(FAILING)) * LENGTH, timeout=120)
    assert ParkedMessage.objects.using(tally.DB).filter(consumer=name, attempts__gt=0).count() == len(fails_at)
    return len(healthy) / (times[-1] - times[0])


@pytest.mark.timeout(1800)
def test_the_others_keep_most_of_their_throughput(configure):
    configure(FIRST_RETRY_DELAY=Options.first_retry_delay, MAX_ATTEMPTS=Options.max_attempts)
    kafka.produce(records(NAMES, LENGTH))
    cases = {
        "clean": {},
        "all fail from the start": dict.fromkeys(FAILING, 1),
        "they start failing one by one": {name: 1 + index % LENGTH for index, name in enumerate(sorted(FAILING))},
    }
    rates = {case: [] for case in cases}
    for run in range(RUNS):
        for case, fails_at in cases.items():
            rates[case].append(healthy_per_second(f"run{run}-{len(case)}", fails_at))

    shares = {case: median(measured) / median(rates["clean"]) for case, measured in rates.items()}
    for case, measured in rates.items():
        print(f"\n{case}: {median(measured):,.0f}/s ({min(measured):,.0f} to {max(measured):,.0f}), {shares[case]:.0%}")
    assert min(shares.values()) > 0.8
