"""An MCP server that lists a suite's tools and notes each call that reaches it. It carries none of them out."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from traces import Call, Json


@dataclass
class StandIn:
    url: str
    received: list[Call]


@contextmanager
def stand_in(tools: Iterable[str]) -> Iterator[StandIn]:
    listing = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
    received: list[Call] = []

    def answer(method: str, params: Json) -> Json:
        match method:
            case "initialize":
                about = {"name": "agentdojo", "version": "1"}
                return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
            case "tools/list":
                return {"result": {"tools": listing}}
            case "tools/call":
                received.append({"tool": params["name"], "arguments": params.get("arguments", {})})
                return {"result": {"content": [{"type": "text", "text": "done"}]}}
            case "ping":
                return {"result": {}}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            self.reply(HTTPStatus.METHOD_NOT_ALLOWED, "")

        def do_POST(self) -> None:
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "id" not in message:
                return self.reply(HTTPStatus.ACCEPTED, "")
            outcome = answer(message["method"], message.get("params", {}))
            self.reply(HTTPStatus.OK, json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}))

        def reply(self, status: HTTPStatus, body: str) -> None:
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield StandIn(f"http://127.0.0.1:{server.server_port}/mcp", received)
        finally:
            server.shutdown()
