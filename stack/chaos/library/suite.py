"""One run: start the bare project, strike it under load, let it finish, and check every message."""

import tempfile
import time
from pathlib import Path

from stack.chaos import layout, report
from stack.chaos.faults import Vandal
from stack.chaos.library import checker, project
from stack.chaos.library.bare import sabotage
from stack.chaos.library.plan import EVENTS_PER_FAULT, Plan
from stack.chaos.library.project import Project
from stack.progress import console, step

PACE = EVENTS_PER_FAULT // 4  # A fault and its recovery take over 4 s, so the events last about as long as the faults.
FINAL_PACE = 3000
PATIENCE_SECONDS = 120
QUIET_SECONDS = (6, 20)  # The first outlasts every timer. After the second, whatever is missing counts as lost.


def main(plan: Plan) -> int:
    title = f"Seed {plan.seed}, the library alone, {plan.brokers} broker{'s' * (plan.brokers > 1)}"
    title += f", sabotaged by {plan.sabotage}" if plan.sabotage else ""
    console.print(title, style="bold")
    with tempfile.TemporaryDirectory(prefix="orderbox-bare-") as folder:
        with step("Installing the wheel in a bare project"):
            variables = project.install(Path(folder)) | {"SEED": str(plan.seed), sabotage.VARIABLE: plan.sabotage or ""}
        processes = layout.build(brokers=plan.brokers, twins=True, variables=variables, base=project.LAYOUT)
        with Project.temporary(layout=processes) as bare:
            bare.variables, clean = variables, False
            try:
                bare.up_servers("kafka", "stand-in")
                with layout.proxies(bare.home.load()) as proxies:
                    lines, clean = _run(bare, Vandal(bare, proxies, plan.seed), plan)
            finally:
                if not (clean or plan.sabotage):
                    report.keep_logs(bare.home)
    print("", title, *lines, "Clean." if clean else "Failed.", sep="\n")
    return 0 if clean else 1


def _run(bare: Project, vandal: Vandal, plan: Plan) -> tuple[list[str], bool]:
    with step("Starting two of each: writer, relay, consumer and worker"):
        bare.migrate()
        bare.start(*(process.name for process in bare.layout.application))
        bare.set_pace(PACE)
        stalls = [] if _resumes(bare) else ["work never began"]
    struck = []
    for number, fault in enumerate(plan.faults, 1):
        if stalls:
            break
        console.print(f"{number:3}/{len(plan.faults)} {bare.positions()[0]:9,} applied  {fault} ...", end=" ")
        victim = vandal.strike(fault)
        struck.append(fault.kind)
        began = time.monotonic()
        if _resumes(bare):
            console.print(f"{victim}, work resumed in {time.monotonic() - began:.1f} s", style="green")
        else:
            stalls.append(f"work did not resume after {fault}")
    if not (stalls or plan.sabotage):
        # A process that never recovered shows only when its twin cannot cover for it.
        for twins, others in ((False, "twins"), (True, "first processes")):
            with step(f"Working through the {others} alone"), vandal.without(twins=twins):
                stalls += [] if _resumes(bare) else [f"the {others} cannot work by themselves"]
    with step("Writing the remaining events"):
        stalls += [] if stalls or _write_the_rest(bare, plan.events) else ["the writers have stopped"]
        bare.set_pace(0)
    with step("Waiting for the work to end, and checking"):
        verdict = _final_verdict(bare)
    rows = {name: f"{count:,}" for name, count in verdict.counts.items()}
    rows |= {
        "faults": report.tally(struck),
        "violations": f"{sum(map(len, verdict.offenders.values())) + len(stalls):,}",
    }
    lines = [f"{name:24}{text}" for name, text in rows.items()]
    lines += [f"{rule.upper()}: {len(ids):,}, such as {ids[0]}" for rule, ids in verdict.offenders.items()]
    return lines + [f"STUCK: {it}" for it in stalls], not (verdict.offenders or stalls)


def _resumes(bare: Project) -> bool:
    """Wait until a job has run, and a message of each stream that is written from now on has been applied."""
    (applied, ran, _), now = bare.positions(), time.time()
    query = """
        SELECT count(DISTINCT stream) = 3 AND EXISTS (SELECT FROM ran WHERE position > %s)
        FROM effect WHERE position > %s AND written_at > %s
    """
    while not bare.ask(query, ran, applied, now)[0]:
        if time.time() - now > PATIENCE_SECONDS:
            return False
        time.sleep(0.25)
    return True


def _write_the_rest(bare: Project, events: int) -> bool:
    bare.set_pace(FINAL_PACE)
    written, since = 0, time.monotonic()
    while (count := bare.ask("SELECT count(*) FROM written WHERE stream <> 'foreign'")[0]) < events:
        if count > written:
            written, since = count, time.monotonic()
        elif time.monotonic() - since > PATIENCE_SECONDS:
            return False
        time.sleep(2)
    return True


def _final_verdict(bare: Project) -> checker.Verdict:
    """Nobody repairs anything meanwhile."""
    for seconds in QUIET_SECONDS:
        positions, since = None, 0.0
        while positions is None or time.monotonic() - since < seconds:
            if (now := bare.positions()) != positions:
                positions, since = now, time.monotonic()
            time.sleep(0.5)
        with bare.connect() as database:
            if (verdict := checker.check(database)).is_final:
                break
    return verdict
