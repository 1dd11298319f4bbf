import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier

from django.db import connections


@contextmanager
def spawn(*arguments, log=None, **variables):
    """Run `python ARGUMENTS` on this test run's settings, databases and topics, and kill it at the end."""
    environment = {**os.environ, **variables}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, *arguments], cwd=root, env=environment, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


def at_once(*functions):
    """Call the functions at the same moment, each on a database connection of its own, and return their results."""
    start = Barrier(len(functions))

    def call(function):
        start.wait()
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))
