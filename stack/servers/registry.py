"""The schema registry: Apicurio, or the stand-in for a stack that has no Java or began with that."""

import os
from pathlib import Path

from stack import java
from stack.errors import InstallError, StackError
from stack.home import State
from stack.launch import Command
from stack.ports import HOST
from stack.progress import console
from stack.servers import kafka

KINDS = APICURIO, STAND_IN = "apicurio", "stand-in"
VERSION = "2.3.1.Final"  # Maven Central has no later one as an application.
CONFLUENT_API = "/apis/ccompat/v6"


def choose(wanted: str | None, state: State, broker: str) -> str | None:
    """The state's `registry`, which names no stand-in, so that version 0.1 can still read the state of its stacks."""
    current = (state.registry or STAND_IN) if state.broker else None
    if current and wanted not in (None, current):
        # The schema ids in its databases and in Kafka would mean nothing to the other registry.
        raise StackError(f"This stack was created with --registry {current}. Reset it, or use another ORDERBOX_HOME.")
    return APICURIO if (current or wanted or _default_for(broker)) == APICURIO else None


def _default_for(broker: str) -> str:
    if broker == "memory":
        return STAND_IN
    try:
        _jar()
    except InstallError as error:
        if os.environ.get("CI") == "true":
            raise
        console.print(f"{error}\n")
        console.print("Apicurio could not be installed, so this stack uses the registry's stand-in.", style="yellow")
        return STAND_IN
    return APICURIO


def url(state: State) -> str:
    if state.registry == APICURIO:
        return f"http://{state.address('registry')}{CONFLUENT_API}"
    return f"http://orderbox:{state.secret('registry')}@{state.address('registry')}"


def health_path(state: State) -> str:
    return f"{CONFLUENT_API}/subjects" if state.registry == APICURIO else "/healthz"


def apicurio(state: State) -> Command:
    settings = {
        "quarkus.http.host": HOST,
        "quarkus.http.port": state.ports["registry"],
        "quarkus.http.cors": "false",  # It has no password, so no web page may be let at it.
        "quarkus.log.level": "WARN",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    # By default H2 writes a commit up to a second later, and a kill would lose a schema whose id is in use.
    database = {"REGISTRY_DATASOURCE_URL": "jdbc:h2:file:./data/apicurio/registry;WRITE_DELAY=0"}
    return Command([str(java.executable()), *kafka.JVM_OPTIONS, *options, "-jar", str(_jar())], env=database)


def _jar() -> Path:
    archive = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    return (
        java.unpacked("apicurio", f"Apicurio Registry {VERSION}", archive)
        / f"apicurio-registry-app-{VERSION}-runner.jar"
    )
