import httpx


def mails_about(mailpit_url, order_id):
    """The order's mails as Mailpit has parsed them, oldest first."""
    with httpx.Client(base_url=f"{mailpit_url}/api/v1", trust_env=False, timeout=30) as mailpit:
        found = mailpit.get("/search", params={"query": f'subject:"{order_id}"'}).json()["messages"]
        return [mailpit.get(f"/message/{mail['ID']}").json() for mail in reversed(found)]
