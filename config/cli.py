"""The entry point behind `manage.py` and the `orderbox` command."""

import os
import sys
from importlib.util import find_spec


def main() -> None:
    if sys.argv[1:2] == ["stack"]:
        # The stack writes the file that settings read, so it has to run without Django.
        if not find_spec("supervisor"):
            sys.exit('The local stack needs the extra "stack": install orderbox[stack].')
        from stack.cli import main as stack

        sys.exit(stack(sys.argv[2:]))

    from django.core.management import execute_from_command_line

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    execute_from_command_line()
