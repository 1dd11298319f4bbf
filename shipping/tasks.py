from celery import shared_task

from shipping import booking
from shipping.services import worker


@shared_task
def book() -> None:
    worker.take_turn(booking.attempt)


@shared_task
def sweep() -> None:
    worker.sweep()
