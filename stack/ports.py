import os
import random
import re
import socket
from collections.abc import Iterable, Mapping

from stack.errors import StackError

HOST = "127.0.0.1"

# Below the ephemeral range, where an outgoing connection could take a port while its server restarts.
RANGE = "20000-31999"
VARIABLE = "ORDERBOX_PORTS"


def allowed() -> range:
    wanted = os.environ.get(VARIABLE) or RANGE
    ends = re.fullmatch(r"([0-9]+)-([0-9]+)", wanted)
    if not ends or not 0 < int(ends[1]) <= int(ends[2]) < 2**16:
        raise StackError(f"{VARIABLE} must be a range of ports such as {RANGE}, not {wanted}.")
    return range(int(ends[1]), int(ends[2]) + 1)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # As servers do, to ignore TIME_WAIT.
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def assign(names: Iterable[str], kept: Mapping[str, int]) -> dict[str, int]:
    """A port for each name: the kept one, or else one that is free."""
    ports = dict(kept)
    # Not the shared generator: two stacks started under one test seed would pick the same ports.
    candidates = iter(random.SystemRandom().sample(choices := allowed(), len(choices)))
    for name in names:
        while name not in ports:
            if (port := next(candidates, None)) is None:
                raise StackError(
                    f"No port from {choices[0]} to {choices[-1]} is free. Set {VARIABLE} to a wider range."
                )
            if port not in ports.values() and is_free(port):
                ports[name] = port
    return ports
