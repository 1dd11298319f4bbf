"""Records the mails that are owed. Nothing here talks to the mail server."""

from datetime import timedelta
from uuid import UUID

from django.conf import settings

from intents.worker import Worker
from notifications import smtp
from notifications.models import Mail, Status
from notifications.wording import Letter
from outbox import current_cause

worker = Worker(
    Mail,
    using="notifications",
    task="notifications.tasks.send",
    timeout=lambda: timedelta(seconds=6 * settings.EMAIL_TIMEOUT),  # That timeout is for each step of a conversation.
    about="order_id",
    share=1 / 6,
)


def notify(*, order_id: UUID, recipient: str, letter: Letter) -> None:
    """Record one mail for each order and kind. It goes out after the order's earlier ones."""
    # The lock keeps an earlier mail from finishing without seeing this one, which would then wait for ever.
    earlier = list(Mail.objects.select_for_update().filter(order_id=order_id).order_by("pk"))
    if any(mail.kind == letter.kind for mail in earlier):
        return
    mail = Mail(
        order_id=order_id,
        recipient=recipient.strip(),
        message_id=f"<{order_id}.{letter.kind}@orderbox>",
        cause=current_cause(),
        **letter._asdict(),
    )
    if not smtp.is_usable(mail.recipient):
        mail.status = Status.UNADDRESSED
    elif all(other.status != Status.PENDING for other in earlier):
        worker.schedule(mail)
    mail.save()


def conclude(mail: Mail, status: Status) -> None:
    """End this mail, and let the order's next one go. The caller holds the row's lock, and saves it."""
    mail.status = status
    worker.finish(mail)
    waiting = Mail.objects.filter(order_id=mail.order_id, status=Status.PENDING, pk__gt=mail.pk)
    if following := waiting.select_for_update().order_by("pk").first():
        worker.schedule(following)
        following.save(update_fields=["due_at"])
