"""A stack with a twin for each worker. A twin reaches every server through a proxy, so it can be cut off alone."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from stack import environment
from stack.home import Home, State
from stack.launch import Command
from stack.processes import STANDARD, Layout, Process
from stack.proxy import Proxy
from stack.servers import kafka

BEHIND_PROXIES = ("postgres", "redis", "gateway", "kafka")
WITHOUT_A_TWIN = ("web", "beat", "other-team")
REPLICATED = {"default.replication.factor": "3", "offsets.topic.replication.factor": "3", "min.insync.replicas": "2"}


def build(*, brokers: int, twins: bool, variables: Mapping[str, str], base: Layout = STANDARD) -> Layout:
    """`variables` go to the application's processes alone."""
    nodes = [_broker("kafka" if number == 1 else f"kafka-{number}") for number in range(1, brokers + 1)]
    others = [
        replace(server, ports=(*server.ports, f"{server.name}-proxy")) if server.name in BEHIND_PROXIES else server
        for server in base.servers
        if server.name != "kafka"
    ]
    firsts = [replace(it, prepare=partial(_prepare, it, variables)) for it in base.application]
    seconds = [
        replace(it, name=f"{it.name}-2", prepare=partial(_prepare_twin, it))
        for it in firsts
        if twins and it.name not in WITHOUT_A_TWIN
    ]
    return replace(base, servers=(*others, *nodes), application=(*firsts, *seconds))


@contextmanager
def proxies(state: State) -> Iterator[dict[str, list[Proxy]]]:
    """For each name in `BEHIND_PROXIES`, the proxies in front of that server's nodes."""
    with ExitStack() as cleanup:

        def start(name: str, target: str) -> Proxy:
            return cleanup.enter_context(Proxy(f"//{state.address(target)}", state.ports[f"{name}-proxy"]))

        yield {name: [start(name, name)] for name in _proxied(state) if name != "kafka"} | {
            "kafka": [start(node, f"{node}-proxied") for node in state.brokers]
        }


def _proxied(state: State) -> list[str]:
    return [name for name in BEHIND_PROXIES if f"{name}-proxy" in state.ports]


def _broker(name: str) -> Process:
    def prepare(home: Home, state: State) -> Command:
        # A client goes wherever the broker says that it is, so a proxy needs a listener that advertises it.
        direct, controller = f"PLAINTEXT://{state.address(name)}", f"CONTROLLER://{state.address(f'{name}-controller')}"
        settings = {
            "listeners": f"{direct},PROXIED://{state.address(f'{name}-proxied')},{controller}",
            "advertised.listeners": f"{direct},PROXIED://{state.address(f'{name}-proxy')}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
        }
        return kafka.prepare_node(home, state, name, settings | (REPLICATED if len(state.brokers) > 1 else {}))

    ports = (name, f"{name}-controller", f"{name}-proxied", f"{name}-proxy")
    return Process(name, prepare, partial(kafka.is_ready, name=name), ports)


def _prepare(process: Process, variables: Mapping[str, str], home: Home, state: State) -> Command:
    return replace(process.prepare(home, state), env=dict(variables))


def _prepare_twin(first: Process, home: Home, state: State) -> Command:
    detours = {name: state.ports[f"{name}-proxy"] for name in (*_proxied(state), *state.brokers)}
    direct, proxied = environment.generate(state), environment.generate(replace(state, ports=state.ports | detours))
    command = first.prepare(home, state)
    return replace(command, env=command.env | dict(proxied.items() - direct.items()))
