from celery import shared_task

from notifications import sending
from notifications.services import worker


@shared_task
def send() -> None:
    worker.take_turn(sending.attempt)


@shared_task
def sweep() -> None:
    worker.sweep()
