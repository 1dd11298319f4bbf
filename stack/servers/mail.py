"""Mailpit, which keeps every mail that it is given and delivers none."""

import smtplib

from stack import downloads
from stack.home import Home, State
from stack.launch import Command
from stack.ports import HOST

VERSION = "1.30.1"


def prepare(home: Home, state: State) -> Command:
    server = downloads.conda("mailpit", "Mailpit", f"mailpit =={VERSION}") / "bin" / "mailpit"
    return Command(
        [
            str(server),
            f"--database={home.data / 'mail.sqlite3'}",
            f"--listen={state.address('mail')}",
            f"--smtp={state.address('smtp')}",
            "--max=0",  # By default it deletes all but the newest 500.
            # These two would reach beyond this machine.
            "--disable-version-check",
            "--smtp-disable-rdns",
        ]
    )


def accepts_mail(state: State) -> bool:
    try:
        with smtplib.SMTP(HOST, state.ports["smtp"], local_hostname="localhost", timeout=2):
            return True
    except OSError:
        return False
