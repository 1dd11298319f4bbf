"""Every process of a stack. A new service needs no entry here: its name in `config.services` is enough."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from config.services import CONSUMERS
from stack.environment import SOURCE_ROOT, search_path
from stack.home import Home, State
from stack.launch import Command
from stack.ports import HOST
from stack.servers import connect, kafka, mail, postgres, redis, registry


@dataclass(frozen=True)
class Process:
    name: str
    prepare: Callable[[Home, State], Command]  # Installs and configures it. Safe to repeat.
    is_ready: Callable[[State], bool] = lambda state: True
    ports: tuple[str, ...] = ()
    stop_signal: str = "TERM"


def python(module: str, *arguments: str) -> Callable[[Home, State], Command]:
    """Runs a module. In its arguments, `{web}` stands for the port of that name."""

    def prepare(home: Home, state: State) -> Command:
        # The supervisor's own path leads to the copy of the source that started it, which may be an older one.
        env = {} if "PYTHONPATH" in home.read_env() else {"PYTHONPATH": search_path()}
        return Command([sys.executable, "-m", module, *(a.format_map(state.ports) for a in arguments)], env=env)

    return prepare


def answers(port: str, path: str = "/healthz") -> Callable[[State], bool]:
    def probe(state: State) -> bool:
        connection = HTTPConnection(HOST, state.ports[port], timeout=5)
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    return probe


def prepare_registry(home: Home, state: State) -> Command:
    if state.registry == registry.APICURIO:
        return registry.apicurio(state)
    return python("stack.registry", "--port", "{registry}", "--data", "data/registry.sqlite3")(home, state)


WEBHOOKS = f"http://{HOST}:{{web}}/webhooks/stripe"

# What the application talks to. These start before the migrations, and are all that the tests need.
SERVERS = (
    # On SIGTERM, PostgreSQL would wait for its clients to leave.
    Process("postgres", postgres.prepare, postgres.is_ready, ports=("postgres",), stop_signal="INT"),
    Process("redis", redis.prepare, redis.is_ready, ports=("redis",)),
    Process("kafka", kafka.prepare, kafka.is_ready, ports=("kafka", "kafka-controller")),
    Process(
        "gateway",
        python("stack.gateway", "--port={gateway}", "--data=data/gateway.sqlite3", f"--webhooks={WEBHOOKS}"),
        answers("gateway"),
        ports=("gateway",),
    ),
    Process(
        "registry",
        prepare_registry,
        lambda state: answers("registry", registry.health_path(state))(state),
        ports=("registry",),
    ),
    Process(
        "mail",
        mail.prepare,
        lambda state: answers("mail", "/readyz")(state) and mail.accepts_mail(state),
        ports=("mail", "smtp"),
    ),
)

# Only in a stack whose relay is Debezium.
CONNECT = Process("connect", connect.prepare, answers("connect", "/health"), ports=("connect",))

WEB_LOGS = str(SOURCE_ROOT / "config" / "granian-logs.json").replace("{", "{{").replace("}", "}}")
WEB_OPTIONS = (
    "--interface=asginl",
    f"--host={HOST}",
    "--port={web}",
    "--workers-kill-timeout=10",
    "--backpressure=4096",  # Open connections, streams among them. The default is 1,024.
    f"--log-config={WEB_LOGS}",
)
WORKER_OPTIONS = ("--without-gossip", "--without-mingle", "--without-heartbeat")

APPLICATION = (
    Process("web", python("granian", *WEB_OPTIONS, "config.asgi:application"), answers("web"), ports=("web",)),
    Process("relay", python("config", "run_relay")),
    Process("beat", python("celery", "-A", "config.celery", "--quiet", "beat")),
    Process("worker", python("celery", "-A", "config.celery", "--quiet", "worker", *WORKER_OPTIONS)),
    *(Process(f"consumer-{name}", python("config", "run_consumer", name)) for name in CONSUMERS),
)


@dataclass(frozen=True)
class Layout:
    """The processes of one stack. The chaos suite has more of them than `./dev up` does."""

    servers: tuple[Process, ...] = SERVERS
    application: tuple[Process, ...] = APPLICATION
    unused_ports: tuple[str, ...] = ()  # The `env` file has an address for each, though the layout lacks its process.

    @property
    def processes(self) -> dict[str, Process]:
        return {process.name: process for process in (*self.servers, CONNECT, *self.application)}

    @property
    def brokers(self) -> list[str]:
        return [process.name for process in self.servers if process.name.startswith("kafka")]


STANDARD = Layout()
PROCESSES = STANDARD.processes
