"""A stand-in for Confluent's schema registry, whose server is in none of the registries we use."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.is_down = [], False
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schemas = self.server.schemas
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number = len(schemas) + 1
        schemas.append(schema | {"subject": self.parts()[1], "id": number, "version": number})
        self.reply(200, schemas[-1])

    def do_GET(self):
        found = [schema for schema in self.server.schemas if str(schema["id"]) == self.parts()[-1]]
        if self.server.is_down:
            self.reply(503, {})
        elif found:
            self.reply(200, found[0])
        else:
            self.reply(404, {"error_code": 40403, "message": "Schema not found"})

    def parts(self):
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
