"""Runs supervisord, which restarts any process that dies, and talks to it."""

import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from http.client import HTTPException
from typing import Any, TypedDict
from xmlrpc.client import Fault, ProtocolError, ServerProxy

from supervisor.xmlrpc import Faults

from stack import environment, leftovers
from stack.errors import StackError
from stack.files import write_private
from stack.home import Home, State
from stack.logs import with_log
from stack.processes import Process

NAME = "supervisor"
STOP_SECONDS = 25

# A port and not a Unix socket, whose path would be too long in a deep directory.
HEADER = """\
[supervisord]
nodaemon=true
silent=true
logfile=logs/supervisor.log
pidfile=run/supervisord.lock
childlogdir=logs

[inet_http_server]
port={address}
username=orderbox
password={password}

[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
"""

# With startsecs=0 no start counts as failed, so supervisord never gives up on a process whose server is down.
PROGRAM = """
[program:{name}]
command=%(ENV_ORDERBOX_LAUNCH)s {name}
autostart=false
autorestart=true
startsecs=0
stopsignal={stop_signal}
stopwaitsecs={stop_seconds}
killasgroup=true
redirect_stderr=true
stdout_logfile=logs/{name}.log
stdout_logfile_maxbytes=20MB
stdout_logfile_backups=1
"""


class Status(TypedDict):
    state: str
    pid: int | None


class Supervisor:
    def __init__(self, home: Home, processes: Mapping[str, Process]) -> None:
        self.home = home
        self._processes = processes
        self.config_file = home.run / "supervisord.conf"

    def is_running(self) -> bool:
        return leftovers.leader(self.home, NAME) is not None

    def knows(self, state: State, processes: Iterable[Process]) -> bool:
        """Whether the running supervisor was launched with today's settings for these."""
        launched = self.config_file.read_text()
        return all(section in launched for section in _sections(state, processes))

    def launch(self, state: State) -> None:
        write_private(self.config_file, "".join(_sections(state, self._processes.values())))
        launcher = shlex.join([sys.executable, "-m", "stack.launch"])
        with self.home.log(NAME).open("a") as output:
            daemon = subprocess.Popen(
                [sys.executable, "-m", "supervisor.supervisord", "-c", self.config_file],
                cwd=self.home.path,
                env=environment.inherited(self.home) | {"ORDERBOX_LAUNCH": launcher},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Outlives the terminal, and does not hear its Ctrl-C.
            )
        leftovers.record(self.home, NAME, daemon.pid)
        deadline = time.monotonic() + 30
        while True:
            try:
                self._call("getState")
                return
            except StackError:
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def shut_down(self) -> None:
        if daemon := leftovers.leader(self.home, NAME):
            daemon.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            while leftovers.is_alive(daemon) and time.monotonic() < deadline:
                time.sleep(0.05)
        # If supervisord itself was killed, its children are still running.
        for name in (NAME, *(path.stem for path in self.home.run.glob("*.pid"))):
            leftovers.kill(self.home, name)
            (self.home.run / f"{name}.pid").unlink(missing_ok=True)

    def status(self) -> dict[str, Status]:
        statuses = {}
        for name in self._processes:
            survivor = leftovers.leader(self.home, name)
            statuses[name] = (
                Status(state="orphaned", pid=survivor.pid) if survivor else Status(state="stopped", pid=None)
            )
        if self.is_running():
            for info in self._call("getAllProcessInfo"):
                statuses[info["name"]] = Status(state=info["statename"].lower(), pid=info["pid"] or None)
        return statuses

    def has_started(self, name: str) -> bool:
        return bool(self._call("getProcessInfo", name)["statename"] == "RUNNING")

    def start(self, names: Iterable[str]) -> None:
        for name in names:
            self._call("startProcess", name, False, harmless=Faults.ALREADY_STARTED)

    def stop(self, names: Iterable[str]) -> None:
        """Stops the processes side by side. One that ignores its signal is killed after STOP_SECONDS."""
        remaining = set(names)
        while remaining:
            for name in sorted(remaining):
                info = self._call("getProcessInfo", name, harmless=Faults.BAD_NAME)  # An older supervisor lacks it.
                if (state := info["statename"] if info else "STOPPED") in ("STOPPED", "FATAL"):
                    leftovers.kill(self.home, name)
                    (self.home.run / f"{name}.pid").unlink(missing_ok=True)
                    remaining.remove(name)
                elif state != "STOPPING":
                    # A process that has just died cannot be stopped until it has been restarted, hence the loop.
                    self._call("stopProcess", name, False, harmless=Faults.NOT_RUNNING)
            time.sleep(0.1 * bool(remaining))

    def kill(self, names: Sequence[str]) -> None:
        # Frozen first, so that they never see the signal with which supervisord is told not to restart them.
        frozen = [process for name in names for process in leftovers.freeze(self.home, name)]
        for name in names:
            self._call("stopProcess", name, False, harmless=Faults.NOT_RUNNING)
        leftovers.send(frozen, signal.SIGKILL)
        self.stop(names)

    def _call(self, method: str, *arguments: object, harmless: int | None = None) -> Any:
        state = self.home.load()
        try:
            with ServerProxy(f"http://orderbox:{state.secret(NAME)}@{state.address(NAME)}/RPC2") as proxy:
                return getattr(proxy.supervisor, method)(*arguments)
        except Fault as fault:
            if fault.faultCode == harmless:
                return None
            raise StackError(with_log(f"The supervisor answered {fault.faultString}", self.home.log(NAME))) from None
        except (OSError, HTTPException, ProtocolError):
            # Not chained: a ProtocolError holds the URL, and so the password.
            raise StackError(with_log("The supervisor does not answer", self.home.log(NAME))) from None


def _sections(state: State, processes: Iterable[Process]) -> list[str]:
    return [
        HEADER.format(address=state.address(NAME), password=state.secret(NAME)),
        *(PROGRAM.format(name=it.name, stop_signal=it.stop_signal, stop_seconds=STOP_SECONDS) for it in processes),
    ]
