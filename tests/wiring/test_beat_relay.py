import re

import pytest
from celery import Celery

from tests.outbox.tally import DB, Counted, expected, stream, write
from tests.outbox.views import numbers_in, unsent
from tests.support.processes import spawn
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("publisher")


def test_every_recycled_child_of_a_prefork_worker_publishes(topic, tmp_path, request):
    app = Celery(set_as_current=False)
    app.config_from_object("django.conf:settings", namespace="CELERY")
    queue = request.node.name
    worker = f"-m celery -A config.celery worker -P prefork -c 2 --max-tasks-per-child 1 -Q {queue} --without-mingle"

    with app, (tmp_path / "log").open("w") as log, spawn(*worker.split(), log=log) as process:
        try:
            for number in range(1, 5):
                write(Counted("n0", number))
                app.send_task("outbox.tasks.relay", [DB], queue=queue)
                eventually(lambda: not unsent())
        finally:
            process.terminate()  # Killing the parent alone would orphan its children.
            process.wait(30)

    assert numbers_in(topic) == expected(1, 4)


def test_stale_ticks_expire_and_doubled_ones_are_harmless(settings, topic, tmp_path, request):
    app = Celery(set_as_current=False)
    app.config_from_object("django.conf:settings", namespace="CELERY")
    entry = settings.CELERY_BEAT_SCHEDULE[f"relay-{DB}"]
    tick = {"name": entry["task"], "args": entry["args"], "queue": request.node.name}
    worker = f"-m celery -A config.celery worker -Q {tick['queue']} --without-mingle"
    log = tmp_path / "log"
    write(*stream(names=20, length=5))

    for _ in range(50):
        app.send_task(**tick, expires=entry["options"]["expires"] - 120)  # As if sent two minutes ago.
    with app, log.open("w") as file, spawn(*worker.split(), log=file):
        eventually(lambda: len(re.findall("Discarding revoked task", log.read_text())) == 50)
        assert unsent() == 100
        for _ in range(10):
            app.send_task(**tick)
        eventually(lambda: not unsent())

    assert numbers_in(topic) == expected(20, 5)
