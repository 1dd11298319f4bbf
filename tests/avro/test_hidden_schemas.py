"""Karapace answers 40403 both for an id that it lacks and for one that the user may not read."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from outbox import PermanentError, Unavailable
from outbox.db.aliases import databases
from outbox.messages import codecs

pytestmark = pytest.mark.django_db(databases=databases())

UNKNOWN_ID = b"\0\x7f\xff\xff\xff\2a"
FORBIDDEN = 403, {"message": "Forbidden"}
NO_SUBJECT = 404, {"error_code": 40401, "message": "Subject not found."}  # Later versions' answer to a refused user.


@pytest.fixture
def karapace(configure):
    """Answer as Karapace does for a user who may read these subjects, and has no such id among them."""

    def start(readable=(), other_subjects=FORBIDDEN, config=FORBIDDEN, listing=200):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = {
                    "schemas": (404, {"error_code": 40403, "message": "Schema not found"}),
                    "subjects": other_subjects if "/versions" in self.path else (listing, list(readable)),
                    "config": config,
                }[self.path.partition("?")[0].split("/")[1]]
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        configure(SCHEMA_REGISTRY_URL=f"http://127.0.0.1:{server.server_port}")

    with ExitStack() as stack:
        yield start


@pytest.fixture
def sold(package):
    return package.sold()


@pytest.mark.parametrize("readable", [[], ["crm.Customer"]], ids=["nothing", "other subjects"])
@pytest.mark.parametrize("other_subjects", [FORBIDDEN, NO_SUBJECT], ids=["403", "404"])
def test_a_user_who_may_not_read_what_we_registered_pauses(package, sold, karapace, readable, other_subjects):
    package.schemas("register")
    _, payload = codecs.encode(sold(), "orders")
    karapace(readable, other_subjects)

    with pytest.raises(Unavailable, match="read access"):
        codecs.decode(codecs.AVRO, payload, sold)


@pytest.mark.parametrize("answers", [{"other_subjects": NO_SUBJECT}, {"readable": ["crm.Customer"]}])
def test_a_project_that_registers_nothing_pauses_if_the_registry_refuses_it(sold, karapace, answers):
    karapace(**answers)

    with pytest.raises(Unavailable, match="read access"):
        codecs.decode(codecs.AVRO, UNKNOWN_ID, sold)


def test_nothing_is_blamed_on_a_message_while_the_registry_cannot_list_its_subjects(sold, karapace):
    karapace(listing=503)

    with pytest.raises(Unavailable, match="503"):
        codecs.decode(codecs.AVRO, UNKNOWN_ID, sold)


def test_an_unknown_id_is_a_dead_letter_for_a_user_who_may_read_only_this_type(package, sold, karapace):
    package.schemas("register")
    karapace([f"{package.name}.Sold"])

    with pytest.raises(PermanentError, match="has no schema"):
        codecs.decode(codecs.AVRO, UNKNOWN_ID, sold)


def test_an_unknown_id_is_a_dead_letter_under_another_teams_names_for_subjects(sold, karapace, configure):
    configure(AVRO_PACKAGE="")
    karapace(["sales-value"])

    with pytest.raises(PermanentError, match="has no schema"):
        codecs.decode(codecs.AVRO, UNKNOWN_ID, sold)


@pytest.mark.parametrize("empty", [False, True])
def test_an_unknown_id_is_a_dead_letter_if_nobody_has_registered_its_type(sold, karapace, empty):
    if empty:
        karapace(other_subjects=NO_SUBJECT, config=(200, {"compatibilityLevel": "FULL"}))

    with pytest.raises(PermanentError, match="has no schema"):
        codecs.decode(codecs.AVRO, UNKNOWN_ID, sold)
