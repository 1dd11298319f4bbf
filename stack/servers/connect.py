"""Kafka Connect with Debezium's PostgreSQL connector, for a stack whose relay is Debezium."""

from psycopg import sql

from stack import java
from stack.files import write_private
from stack.home import Home, State
from stack.launch import Command
from stack.servers import kafka, postgres

DEBEZIUM = "3.7.1.Final"
ARTIFACTS = (
    *(f"org.apache.kafka:connect-{part}:{kafka.VERSION}" for part in ("runtime", "json", "transforms")),
    f"io.debezium:debezium-connector-postgres:{DEBEZIUM}",
    *kafka.LOGGING_ARTIFACTS,
)
SETTINGS = {
    "group.id": "connect",
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    **{f"{store}.storage.topic": f"connect-{store}" for store in ("config", "offset", "status")},
    **{f"{store}.storage.replication.factor": -1 for store in ("config", "offset", "status")},
    **{f"{store}.storage.partitions": 1 for store in ("offset", "status")},
    "plugin.discovery": "service_load",  # Scanning the class path takes many seconds.
    "config.providers": "env",
    "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
    "config.providers.env.param.allowlist.pattern": "DEBEZIUM_PASSWORD",
    "offset.flush.interval.ms": 1000,  # The slot moves only as far as these offsets.
    # By default, the connectors of a killed worker lie idle for five minutes.
    "scheduled.rebalance.max.delay.ms": 0,
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 1000,
    "task.shutdown.graceful.timeout.ms": 3000,
}
LOGGING = f"""{kafka.LOGGING}\
logger.router.name=io.debezium.transforms.outbox
logger.router.level=ERROR
logger.jersey.name=org.glassfish.jersey
logger.jersey.level=ERROR
"""


def prepare(home: Home, state: State) -> Command:
    jars = java.libraries("connect", f"Kafka Connect and Debezium {DEBEZIUM}", ARTIFACTS)
    settings = SETTINGS | {
        "bootstrap.servers": state.bootstrap_servers(),
        "listeners": f"http://{state.address('connect')}",
    }
    write_private(home.run / "connect.properties", "".join(f"{key}={value}\n" for key, value in settings.items()))
    write_private(home.run / "connect-log4j2.properties", LOGGING)
    options = [*kafka.JVM_OPTIONS, "-Dlog4j2.configurationFile=run/connect-log4j2.properties", "-cp", str(jars / "*")]
    main = "org.apache.kafka.connect.cli.ConnectDistributed"
    return Command([str(java.executable()), *options, main, "run/connect.properties"])


def create_user(state: State) -> None:
    """A user who may replicate, and read only what `manage.py debezium apply` grants."""
    with postgres.connect(state) as connection:
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = 'debezium'").rowcount:
            verifier = connection.pgconn.encrypt_password(state.secret("debezium").encode(), b"debezium").decode()
            connection.execute(sql.SQL("CREATE ROLE debezium LOGIN REPLICATION PASSWORD {}").format(verifier))
