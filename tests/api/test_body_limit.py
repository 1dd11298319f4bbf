from asgiref.sync import async_to_sync

from config.asgi import application


def test_an_endless_body_is_refused_after_a_few_megabytes():
    chunks, sent = [], []

    async def receive():
        chunks.append(1)
        assert len(chunks) < 20
        return {"type": "http.request", "body": b" " * 2**20, "more_body": True}

    async def send(message):
        sent.append(message)

    async_to_sync(application)({"type": "http", "method": "POST", "path": "/orders", "headers": []}, receive, send)

    assert sent[0]["status"] == 413
    assert b"body_too_large" in sent[1]["body"]
