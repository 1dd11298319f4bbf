"""Hands one mail to the mail server, or raises `Refused` or `TryAgain`."""

import re
from contextlib import suppress
from smtplib import SMTPDataError, SMTPRecipientsRefused

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.mail import EmailMessage, get_connection
from django.core.mail.message import sanitize_address
from django.core.validators import validate_email

from notifications.models import Mail

AUTHENTICATION_REQUIRED = 530
# RFC 3463's codes for the recipient's address, their mailbox, and the mail's size or content.
_ABOUT_THE_MAIL = re.compile(r"5\.(1\.([0-6]|10)|2\.[1-3]|3\.4|6\.\d+)")
_STATUS_CODE = re.compile(r"\b5\.\d{1,3}\.\d{1,3}\b")
_NO_SUCH_USER = re.compile(r"\b5\.1\.1\b|user unknown|unknown user|no such user|5\.4\.1 recipient address rejected")
_ABOUT_US = re.compile(
    r"sender|\bfrom\b|relay|authent|not verified|sending|daily|\brate\b|blocked|listed|spf|dkim|dmarc"
)
_ABOUT_OUR_QUOTA = re.compile(r"quota|limit|too many")


class Refused(Exception):
    """The server will never take this mail."""


class TryAgain(Exception):
    """The server may or may not have taken the mail."""


class TurnedAway(TryAgain):
    """The server refuses us, not this mail. It may take hours for a quota to return, or for somebody to mend it."""


def is_usable(address: str) -> bool:
    """Whether this is exactly one address, which can go in a header and an envelope."""
    if "=?" in address:  # Python decodes it as an encoded word: =?utf-8?q?bob?=@example.com would go to bob.
        return False
    try:
        validate_email(address)
        sanitize_address(address, "utf-8")  # What the back end will do, and would fail at on every retry.
    except (ValidationError, ValueError):
        return False
    return True


def send(mail: Mail) -> None:
    if not settings.EMAIL_HOST:
        raise TryAgain("Set EMAIL_URL.")
    headers = {"Message-ID": mail.message_id, "Auto-Submitted": "auto-generated"}
    connection = get_connection()
    try:
        connection.open()
        EmailMessage(mail.subject, mail.body, to=[mail.recipient], headers=headers, connection=connection).send()
    except SMTPRecipientsRefused as error:
        raise _verdict(*next(iter(error.recipients.values()))) from error
    except SMTPDataError as error:
        raise _verdict(error.smtp_code, error.smtp_error) from error
    except (OSError, ValueError) as error:
        # An outage or a mistake of ours, such as a wrong password or sender. Neither is a reason to drop a mail.
        raise TryAgain(f"{type(error).__name__}: {error}") from error
    finally:
        with suppress(OSError):  # A failed goodbye must not send an accepted mail again.
            connection.close()


def _verdict(code: int, reply: bytes | str) -> Refused | TryAgain:
    text = f"{code} {reply.decode(errors='replace') if isinstance(reply, bytes) else reply}".replace("\0", "")
    if code < 500 or code == AUTHENTICATION_REQUIRED:
        return TryAgain(text)
    # Many servers report a fault of the sender only when they are given the recipient.
    words = re.sub(r"\S+@\S+", "", text.lower())
    if _NO_SUCH_USER.search(words) and "sender" not in words:
        return Refused(text)
    if _ABOUT_US.search(words):
        return TurnedAway(text)
    if status := _STATUS_CODE.search(text):
        return Refused(text) if _ABOUT_THE_MAIL.fullmatch(status[0]) else TurnedAway(text)
    return TurnedAway(text) if _ABOUT_OUR_QUOTA.search(words) else Refused(text)
