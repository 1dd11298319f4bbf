import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stack import downloads
from stack.files import write_private
from stack.home import Home, State
from stack.launch import Command
from stack.ports import HOST


def prepare(home: Home, state: State) -> Command:
    server = downloads.conda("redis", "Redis", "redis-server 8.*") / "bin" / "redis-server"
    config = home.run / "redis.conf"
    # Nothing is saved, since Redis holds nothing that cannot be rebuilt.
    write_private(config, f'bind {HOST}\nport {state.ports["redis"]}\nrequirepass {state.secret("redis")}\nsave ""\n')
    return Command([str(server), str(config)])


def is_ready(state: State) -> bool:
    with redis.Redis(
        HOST, state.ports["redis"], password=state.secret("redis"), socket_timeout=2, retry=Retry(NoBackoff(), 0)
    ) as client:
        try:
            return bool(client.ping())
        except redis.RedisError:
            return False
