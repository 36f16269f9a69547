"""HTTP servers on loopback."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Response:
    media_type: str
    body: str
    status: HTTPStatus = HTTPStatus.OK


NOT_FOUND = Response("text/plain", "", HTTPStatus.NOT_FOUND)


def serve(respond: Callable[[str, bytes], Response]) -> str:
    """Answers with `respond(target, body)` for as long as this process runs. Returns the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            response = respond(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = response.body.encode()
            self.send_response(response.status)
            self.send_header("Content-Type", response.media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Site:
    """A web site that has every page, and remembers which were asked for."""

    def __init__(self) -> None:
        self.requests: list[str] = []
        self.url = serve(self.respond)

    def respond(self, target: str, _: bytes) -> Response:
        self.requests.append(target)
        if target == "/robots.txt":
            return NOT_FOUND
        if target.endswith(".html"):
            return Response("text/html", "<title>App</title><input id=q aria-label=q><button id=go>Go</button>")
        return Response("text/plain", "add(a, b) returns the sum.")
