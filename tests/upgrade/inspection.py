"""What an operator can see of a stack, through whichever version serves it."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from config.services import CONSUMERS, SERVICES
from tests.support.waiting import eventually
from tests.upgrade.trees import PATIENCE

_COLUMNS = """
    SELECT table_name || '.' || column_name, data_type, is_nullable = 'YES',
        is_nullable = 'YES' OR column_default IS NOT NULL OR is_identity = 'YES' OR is_generated = 'ALWAYS'
    FROM information_schema.columns WHERE table_schema = 'public'
"""


def until(condition):
    return eventually(condition, PATIENCE, 0.5)


def sign_in(env):
    """A browser's cookies, after the administrator has signed in."""
    with httpx.Client(base_url=env["ORDERBOX_URL"], timeout=60, trust_env=False) as browser:
        form = {"username": env["ADMIN_USERNAME"], "password": env["ADMIN_PASSWORD"]}
        form["csrfmiddlewaretoken"] = browser.get("/admin/login/").cookies["csrftoken"]
        assert browser.post("/admin/login/", data=form).status_code == 302
        return dict(browser.cookies)


def closed_pages(shop, cookies, orders):
    """Open admin's lists, these orders, and one of their rows in each state. Return the pages that do not open."""
    pages = ["/admin/outbox/parkedmessage/dead-letters/", "/admin/operations/overview/"]
    for order in orders:
        pages += [f"/admin/orders/order/{order}/change/", f"/admin/operations/timeline/{order}/"]
    rows = "SELECT DISTINCT ON ({}) {} FROM {} WHERE {}::text = ANY(%s)".format
    for service, model, key in (
        ("payments", "payment", "order_id"),
        ("shipping", "shipment", "order_id"),
        ("inventory", "reservation", "id"),
        ("notifications", "mail", "id"),
    ):
        found = shop.sql(service, rows("status", key, f"{service}_{model}", "order_id"), orders)
        pages += [f"/admin/{service}/{model}/{pk}/change/" for (pk,) in found]
    for service in SERVICES:
        for model, table, key, state in (
            ("outboxevent", "outbox_event", "position", "event_type, status"),
            ("parkedmessage", "outbox_parkedmessage", "id", "state"),
        ):
            found = shop.sql(service, rows(state, key, table, "aggregate_id"), orders)
            pages += [f"/admin/outbox/{model}/?database={service}"]
            pages += [f"/admin/outbox/{model}/{service}.{pk}/change/" for (pk,) in found]
    with httpx.Client(base_url=shop.env["ORDERBOX_URL"], cookies=cookies, timeout=60, trust_env=False) as browser:
        pages += set(re.findall(r'href="(/admin/\w+/\w+/)"', browser.get("/admin/").raise_for_status().text))
        return {page: status for page in pages if (status := browser.get(page).status_code) != 200}


def metrics(shop):
    """Each metric's values, by their first label."""

    def complete_scrape():
        found = {
            family.name.removeprefix("orderbox_"): {
                next(iter(sample.labels.values()), None): sample.value for sample in family.samples
            }
            for family in text_string_to_metric_families(shop.staff.get("/metrics").raise_for_status().text)
            if family.samples
        }
        # On a busy machine, a scrape leaves out the sources that were slow to answer.
        lags = found.get("consumer_lag_messages", {})
        return all(found["source_up"].values()) and lags.keys() == found["consumer_dead_letters"].keys() and found

    return until(complete_scrape)


def is_at_rest(shop):
    """Whether every event is sent and read, and every outside call is made."""

    def events():
        return [shop.sql(it, "SELECT status, count(*) FROM outbox_event GROUP BY 1 ORDER BY 1") for it in SERVICES]

    before = events()
    owed = "SELECT 1 FROM {} WHERE due_at IS NOT NULL".format
    return (
        {status for counts in before for status, _ in counts} == {"PROCESSED"}
        and metrics(shop)["consumer_lag_messages"] == dict.fromkeys(CONSUMERS, 0)
        and not any(
            shop.sql(table.partition("_")[0], owed(table))
            for table in ("payments_payment", "shipping_shipment", "notifications_mail")
        )
        and events() == before
    )


def parked(shop, service):
    return sorted(shop.sql(service, "SELECT aggregate_id, event_type, state FROM outbox_parkedmessage"))


def columns(shop):
    """For each column of each database: its type, whether it takes NULL, and whether an INSERT may leave it out."""
    by_database = {service: shop.sql(service, _COLUMNS) for service in SERVICES} | {"default": shop.sql(None, _COLUMNS)}
    return {f"{database}: {name}": tuple(rest) for database, rows in by_database.items() for name, *rest in rows}
