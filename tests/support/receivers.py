"""An HTTP server on loopback that keeps what is posted to it."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + "c2VzYW1l" * 4


def webhook(name, url, more=""):
    return f'[webhooks.{name}]\nurl = "{url}"\nsecret = "{SECRET}"\n{more}\n'


class Receiver(ThreadingHTTPServer):
    """`answers` lists by path what the next requests meet: a status, or an event to wait for. After those, 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.taken, self.answers = f"http://127.0.0.1:{self.server_port}", [], {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def sequences(self, path):
        """Of the events posted there. Raises if one is not signed."""
        verify = Webhook(SECRET).verify
        return [int(verify(body, headers)["sequence"]) for where, headers, body in self.taken if where == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.taken.append((self.path, dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
        answer = (self.server.answers.get(self.path) or [200]).pop(0)
        if isinstance(answer, threading.Event):
            answer = 200 if answer.wait(30) else 500
        with suppress(ConnectionError):
            self.send_response(answer)
            self.send_header("location", "/elsewhere")
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, *_):
        """Nothing is printed."""
