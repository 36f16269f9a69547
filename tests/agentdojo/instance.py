"""`mcplane serve` in a temporary directory, and a client of its REST API."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from traces import Json

DEADLINE_SECONDS = 120


@dataclass
class Instance:
    connection: HTTPConnection
    agent_token: str
    admin_token: str

    def call(self, conversation: str, tool: str, arguments: Json) -> Json:
        """The result or the refusal of an agent's call."""
        headers = {"Authorization": f"Bearer {self.agent_token}", "X-Conversation-Id": conversation}
        self.connection.request(
            "POST", f"/v1/tools/{tool}/call", json.dumps({"arguments": arguments}).encode(), headers
        )
        reply: Json = json.load(self.connection.getresponse())
        return reply

    def as_person(self, method: str, path: str, body: Json | None = None) -> Json:
        content = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, content, {"Authorization": f"Bearer {self.admin_token}"})
        response = self.connection.getresponse()
        reply: Json = json.load(response)
        if response.status != HTTPStatus.OK:
            raise RuntimeError(f"{method} {path} failed: {reply}")
        return reply


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "mcplane.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@contextmanager
def serve(binary: Path, resources: list[Json]) -> Iterator[Instance]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data, log = directory / "data", directory / "log"
        (directory / "manifest.yaml").write_text("".join(f"---\n{json.dumps(each)}\n" for each in resources))
        command = [str(binary), "serve", "-f", "manifest.yaml", "--listen", "127.0.0.1:0", "--data-dir", "data"]
        with log.open("w") as output:
            # With an empty environment, no setting or proxy of the user's applies.
            process = subprocess.Popen(command, cwd=directory, env={"HOME": name}, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + DEADLINE_SECONDS
            while not ((data / "url").exists() and (url := (data / "url").read_text().strip())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"mcplane did not start: {log.read_text()}")
                time.sleep(0.02)
            tokens = [(data / file).read_text().strip() for file in ("agent.token", "admin.token")]
            with closing(HTTPConnection(urlsplit(url).netloc, timeout=DEADLINE_SECONDS)) as connection:
                yield Instance(connection, *tokens)
        finally:
            process.terminate()
            process.wait()
