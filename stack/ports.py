import random
import socket
from collections.abc import Iterable, Mapping

HOST = "127.0.0.1"

# Below the ephemeral range, where an outgoing connection could take a port while its server restarts.
RANGE = range(20_000, 32_000)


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
    candidates = random.SystemRandom()
    for name in names:
        while name not in ports:
            port = candidates.choice(RANGE)
            if port not in ports.values() and is_free(port):
                ports[name] = port
    return ports
