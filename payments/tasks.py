from celery import shared_task

from payments import settlement
from payments.worker import worker


@shared_task
def settle() -> None:
    worker.take_turn(settlement.attempt)


@shared_task
def sweep() -> None:
    worker.sweep()
