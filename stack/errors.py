from pathlib import Path

from stack.logs import readable


class StackError(Exception):
    """Something that the user can put right. The command line prints it without a traceback."""


class InstallError(StackError):
    """A server could not be downloaded."""


def tail(log: Path, lines: int = 15) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 10_000 * lines))
        return "\n".join(map(readable, file.read().decode(errors="replace").splitlines()[-lines:]))


def with_log(problem: str, log: Path) -> str:
    return f"{problem}. Its log is {log}, which ends:\n\n{tail(log)}"
