from uuid import UUID

from django.conf import settings

from notifications import smtp
from notifications.models import Mail, Status
from outbox import current_job, job, tracing


# EMAIL_TIMEOUT is for each step of a conversation.
@job(using="notifications", attempts=None, timeout=6 * settings.EMAIL_TIMEOUT, max_delay=6, concurrency=16)
def send_mails(order_id: UUID) -> None:
    """Oldest first. A mail is sent and then recorded, so a crash can repeat it and cannot lose it."""
    while mail := Mail.objects.filter(order_id=order_id, status=Status.PENDING).order_by("pk").first():
        if mail.take_over():
            try:
                with tracing.call("smtp send"):
                    smtp.send(mail)
                mail.status = Status.SENT
            except smtp.Refused as refusal:
                mail.status, mail.refusal = Status.REFUSED, str(refusal)
            with current_job().checkpoint():
                mail.save()
