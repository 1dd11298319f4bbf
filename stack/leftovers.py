"""Finds what an earlier run of a process left behind, such as a killed web server's workers, and nothing else."""

import json
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from stack.files import write_private
from stack.home import Home

MARKER = "ORDERBOX_PROCESS"


def marker(home: Home, name: str) -> str:
    return f"{name}@{home.path}"


def record(home: Home, name: str, pid: int) -> None:
    write_private(home.run / f"{name}.pid", json.dumps([pid, psutil.Process(pid).create_time()]))


def recorded(home: Home, name: str) -> tuple[int, float] | None:
    """The id and start time of the process's last run."""
    try:
        pid, started = json.loads((home.run / f"{name}.pid").read_text())
    except (FileNotFoundError, ValueError):  # A power cut can leave the file empty.
        return None
    return pid, started


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def leader(home: Home, name: str) -> psutil.Process | None:
    """The recorded process, unless it has gone. Its start time tells it from a stranger that was given its id."""
    if last := recorded(home, name):
        with suppress(psutil.Error):
            process = psutil.Process(last[0])
            # Start times are derived from the clock, so they shift a little when it is adjusted.
            if abs(process.create_time() - last[1]) < 2 and is_alive(process):
                return process
    return None


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def freeze(home: Home, name: str) -> list[psutil.Process]:
    """Stops the recorded process and its descendants where they are, and returns them."""
    family = [process] if (process := leader(home, name)) else []
    send(family, signal.SIGSTOP)  # Before its children are listed, or it could start another.
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True) if process else []
    send(family, signal.SIGSTOP)
    return family


def kill(home: Home, name: str) -> None:
    """Kills the recorded process and the members of its group that carry our marker, and waits for them to go."""
    if not (last := recorded(home, name)):
        return
    victims = [process] if (process := leader(home, name)) else []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == last[0] and (member := psutil.Process(pid)).environ().get(MARKER) == marker(
                home, name
            ):
                victims.append(member)
    victims = [victim for victim in victims if victim.pid != os.getpid()]
    send(victims, signal.SIGKILL)
    deadline = time.monotonic() + 10
    while any(map(is_alive, victims)) and time.monotonic() < deadline:
        time.sleep(0.02)
