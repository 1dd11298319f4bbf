"""One attempt at a mail. It is sent first and recorded second, so a crash can repeat it and cannot lose it."""

from notifications import smtp
from notifications.models import Mail, Status
from notifications.services import conclude, worker


def attempt(claimed: Mail) -> None:
    try:
        with worker.calling("smtp send"):
            smtp.send(claimed)
    except smtp.Refused as refusal:
        with worker.fenced(claimed) as mail:
            mail.refusal = str(refusal)
            conclude(mail, Status.REFUSED)
    except smtp.TryAgain as error:
        with worker.fenced(claimed) as mail:
            worker.postpone(mail, error)
    else:
        with worker.fenced(claimed) as mail:
            conclude(mail, Status.SENT)
