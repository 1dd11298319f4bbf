"""The parts that measure the whole shop, today's and the release's in turn."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import urllib3

from benchmarks import history, release
from benchmarks.meter import Run
from benchmarks.shop import AT_ONCE, CLIENTS, Shop
from stack.errors import StackError
from stack.processes import APPLICATION, WEB_OPTIONS, Layout, Process, answers, python
from stack.progress import step
from stack.runtime import Stack

ORDERS, IN_FLIGHT = 240, 60
POSTS, POST_ROUNDS = 100, 4
GATEWAY_SECONDS = 0.2
SETTLING_SECONDS, IDLE_SECONDS = 30, 30

Runs = Iterator[tuple[str, Run]]


def layout() -> Layout:
    bare = _web("bare", "benchmarks.no_outbox:application", port="bare")
    theirs = release.of(_web("web", "config.asgi:application", port=f"{release.PREFIX}web"))
    return Layout(application=(*APPLICATION, bare, *([theirs, *release.processes()] if release.source() else [])))


def _web(name: str, application: str, *, port: str) -> Process:
    options = (option.replace("{web}", f"{{{port}}}") for option in WEB_OPTIONS)
    return Process(name, python("granian", *options, application), answers(port), (port,))


class Shops:
    def __init__(self, stack: Stack) -> None:
        if release.source():
            with step("Migrating the release's databases"):
                release.migrate(stack)
        stack.up()
        self._stack, self._today = stack, Shop(stack)
        self._shops = {"orderbox": self._today} | ({"release": Shop(stack, release.PREFIX)} if release.source() else {})
        self._has_history = False
        self._quiet_since = time.monotonic()

    def idle(self) -> Runs:
        """Both at once, since neither keeps the other waiting."""
        time.sleep(max(self._quiet_since + SETTLING_SECONDS - time.monotonic(), 0))
        before = {name: shop.cpu_seconds() for name, shop in self._shops.items()}
        time.sleep(IDLE_SECONDS)
        for name, shop in self._shops.items():
            now = shop.cpu_seconds()
            shares = {process: (now[process] - before[name][process]) / IDLE_SECONDS * 100 for process in now}
            for process, share in ({"all": sum(shares.values())} | shares).items():
                yield f"{_section('idle', name)}/{process}", {"core_percent": share}

    def orders(self) -> Runs:
        for name, shop in self._shops.items():
            with self._alone(shop):
                single, steps = shop.single_orders()
                yield f"order/{name}", single
                yield from ((f"{_section('step', name)}/{message}", {"ms": ms}) for message, ms in steps.items())
                before = shop.cpu_seconds(with_servers=True)
                run = shop.flow(ORDERS, IN_FLIGHT)
                after = shop.cpu_seconds(with_servers=True)
                yield f"orders/{name}", run
                for process, seconds in after.items():
                    yield (
                        f"{_section('profile', name)}/{process}",
                        {"cpu_ms": (seconds - before[process]) / ORDERS * 1000},
                    )
                if shop is self._today:
                    with self._slow_gateway():
                        yield "orders/slow-gateway", shop.flow(ORDERS, IN_FLIGHT)
                    yield "orders/tenfold-in-flight", shop.flow(3 * ORDERS, 10 * IN_FLIGHT)

    def history(self) -> Runs:
        with self._alone(self._today):
            if not self._has_history:
                history.multiply(self._today, 10)
                self._has_history = True
            yield "orders/tenfold-history", self._today.flow(ORDERS, IN_FLIGHT)

    def posts(self) -> Runs:
        """The servers take short turns, so that any drift of the machine falls on all. The workers stay stopped."""
        self._stack.stop(*(it for shop in self._shops.values() for it in shop.processes if not it.endswith("web")))
        servers = {name: (shop, "web") for name, shop in self._shops.items()} | {"no-outbox": (self._today, "bare")}
        seconds = dict.fromkeys(servers, 0.0)
        with ThreadPoolExecutor(CLIENTS) as clients:
            for turn in range(POST_ROUNDS + 1):
                for name, (shop, server) in servers.items():
                    started = time.monotonic()
                    list(clients.map(shop.place, [server] * POSTS))
                    seconds[name] += time.monotonic() - started if turn else 0  # The first turn warms up.
        for name, spent in seconds.items():
            yield f"post/{name}", {"per_second": POSTS * POST_ROUNDS / spent}

    @contextmanager
    def _alone(self, shop: Shop) -> Iterator[None]:
        with ExitStack() as others:
            for other in self._shops.values():
                if other is not shop:
                    others.enter_context(other.paused())
            shop.flow(AT_ONCE, IN_FLIGHT)  # After its own pause, its consumers have to join their groups again.
            time.sleep(1)
            yield
        self._quiet_since = time.monotonic()

    @contextmanager
    def _slow_gateway(self) -> Iterator[None]:
        env = self._stack.env
        url, headers = f"{env['STRIPE_API_BASE']}/sandbox/faults", {"Authorization": f"Bearer {env['STRIPE_API_KEY']}"}
        fault = {"kind": "delay", "seconds": str(GATEWAY_SECONDS)}
        http = urllib3.PoolManager(retries=False)
        answer = http.request("POST", url, fields=fault, headers=headers, encode_multipart=False)
        if answer.status != 200:
            raise StackError(f"The gateway would not slow down: {answer.data!r}")
        yield
        http.request("DELETE", url, headers=headers)


def _section(section: str, shop: str) -> str:
    return section if shop == "orderbox" else f"{shop}-{section}"
