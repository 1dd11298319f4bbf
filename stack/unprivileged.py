"""PostgreSQL refuses to run as root, so root runs it as `nobody`."""

import os
import pwd
import subprocess
from pathlib import Path
from typing import Any


def account() -> pwd.struct_passwd | None:
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def subprocess_options() -> dict[str, Any]:
    user = account()
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "cwd": "/"} if user else {}


def can_reach(directory: Path) -> bool:
    """Whether that user could enter the directory, once its missing parts have been created."""
    if account() is None:
        return True
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    return (
        subprocess.run(["/bin/sh", "-c", 'cd "$0"', existing], capture_output=True, **subprocess_options()).returncode
        == 0
    )


def hand_over(path: Path) -> None:
    if user := account():
        os.chown(path, user.pw_uid, user.pw_gid)


def become() -> None:
    if user := account():
        os.chdir("/")
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
