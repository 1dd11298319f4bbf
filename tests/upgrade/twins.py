"""A stack in which each of today's processes has the release's beside it, and PostgreSQL records who does the work."""

import json
from dataclasses import replace
from functools import partial

from config.services import SERVICES
from stack.launch import Command
from stack.processes import APPLICATION, Layout, Process, answers

PREFIX = "released-"

# A row of `work` commits with the write that it stands for, under the name that the writer's process gave libpq.
_RECORD_WORK = """
    CREATE TABLE work (process text, kind text);
    CREATE FUNCTION record_work() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN INSERT INTO work VALUES (current_setting('application_name'), TG_NAME); RETURN NULL; END $$;
    CREATE TRIGGER published AFTER INSERT ON outbox_event FOR EACH ROW EXECUTE FUNCTION record_work();
    CREATE TRIGGER sent AFTER UPDATE ON outbox_event
        FOR EACH ROW WHEN (NEW.status = 'PROCESSED') EXECUTE FUNCTION record_work();
    CREATE TRIGGER applied AFTER INSERT ON outbox_processedevent
        FOR EACH ROW WHEN (NEW.outcome = 'applied') EXECUTE FUNCTION record_work();
"""
# A worker publishes the result of an outside call.
_WORK_OF = {"web": "published", "relay": "sent", "worker": "published", "consumer": "applied"}


def released_commands(stack):
    """How the release starts its processes, which it has written to the stack's folder. One beat is enough."""
    files = {it.name: stack.home.run / f"{it.name}.json" for it in APPLICATION if it.name != "beat"}
    return {name: json.loads(file.read_text())["argv"] for name, file in files.items() if file.exists()}


def layout(release, commands):
    def released(name, home, state):
        port = f"--port={state.ports[f'{PREFIX}web']}"
        argv = [port if argument.startswith("--port=") else argument for argument in commands[name]]
        return Command(argv, env={"PYTHONPATH": str(release.root), "PGAPPNAME": PREFIX + name})

    def named(process, home, state):
        command = process.prepare(home, state)
        return replace(command, env=command.env | {"PGAPPNAME": process.name})

    web = Process(f"{PREFIX}web", partial(released, "web"), answers(f"{PREFIX}web"), ports=(f"{PREFIX}web",))
    others = (Process(PREFIX + name, partial(released, name)) for name in commands if name != "web")
    return Layout(application=(*(replace(it, prepare=partial(named, it)) for it in APPLICATION), web, *others))


def record_work(shop):
    for service in SERVICES:
        shop.sql(service, _RECORD_WORK)


def idle(shop, names):
    """Those of the processes that have yet to do what they are there for."""
    done = {row for service in SERVICES for row in shop.sql(service, "SELECT DISTINCT process, kind FROM work")}
    return [name for name in names if (name, _WORK_OF[name.removeprefix(PREFIX).partition("-")[0]]) not in done]
