"""Records the mails that are owed. Nothing here talks to the mail server."""

from uuid import UUID

from notifications import smtp
from notifications.jobs import send_mails
from notifications.models import Mail, Status
from notifications.wording import Letter


def notify(*, order_id: UUID, recipient: str, letter: Letter) -> None:
    """Record one mail for each order and kind. It goes out after the order's earlier ones."""
    if Mail.objects.filter(order_id=order_id, kind=letter.kind).exists():
        return
    mail = Mail.objects.create(
        order_id=order_id,
        recipient=recipient.strip(),
        message_id=f"<{order_id}.{letter.kind}@orderbox>",
        status=Status.PENDING if smtp.is_usable(recipient.strip()) else Status.UNADDRESSED,
        **letter._asdict(),
    )
    if mail.status == Status.PENDING:
        send_mails.enqueue(order_id, key=order_id)
