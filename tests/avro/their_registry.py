"""What the stack's stand-in lacks of a company's registry: references, GUIDs, other schema types and access rules."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

NO_SCHEMA = 404, {"error_code": 40403, "message": "Schema not found"}
NO_SUBJECT = 404, {"error_code": 40401, "message": "Subject not found"}
NO_ROUTE = 404, {"error_code": 404, "message": "Not found"}
FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden"}


class Registry(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{uuid.uuid4().hex}"  # A port can come up again, and is cached.
        self.versions, self.hidden, self.denial, self.has_guids = [], set(), FORBIDDEN, True
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        shown = [it for it in self.versions if it["subject"] not in self.hidden]
        match path:
            case ["subjects", subject, "versions"] if body:
                version = 1 + sum(it["subject"] == subject for it in self.versions)
                names = {"id": len(self.versions) + 1, "guid": str(uuid.uuid4())}
                self.versions.append(body | names | {"subject": subject, "version": version})
                return 200, self.versions[-1]
            case ["schemas", kind, name] if kind == "ids" or self.has_guids:
                return next(((200, it) for it in shown if str(it[kind[:-1]]) == name), NO_SCHEMA)
            case ["subjects"]:
                return 200, [it["subject"] for it in shown]
            case ["subjects", subject, *_] if subject in self.hidden:
                return self.denial
            case ["subjects", subject, "versions", *version]:
                if not (own := [it for it in shown if it["subject"] == subject]):
                    return NO_SUBJECT
                return 200, own[int(version[0]) - 1] if version else [it["version"] for it in own]
            case ["config"]:
                return FORBIDDEN if self.hidden else (200, {"compatibilityLevel": "NONE"})
        return NO_ROUTE


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        status, answer = self.server.answer([unquote(it) for it in self.path.partition("?")[0].split("/")[2:]], body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
