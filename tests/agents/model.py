"""A model that follows scripts. A prompt that holds `RUN NAME` starts the script of that name."""

import json
import re
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from apis import STREAMS, Json, Prompt, Reply, Request, Result, Tool, ToolUse, side_answer
from web import NOT_FOUND, Response, serve

WAITING_TOOLS = ("WaitForMcpServers", "list_mcp_resources")
"""Claude Code and Codex attach servers in the background. Calling one of these tools gives them time."""
MAX_WAITS = 30


@dataclass(frozen=True)
class Call:
    server: str | None
    """None stands for a tool of the client itself."""
    tool: str
    arguments: Json = field(default_factory=dict)

    def find(self, tools: list[Tool]) -> Tool | None:
        """Each client adds prefixes of its own to a name, and mcplane adds the server only where names clash."""
        if self.server is None:
            return next((tool for tool in tools if tool.name == self.tool), None)
        names = {re.sub(r"[\W_]+", "_", f"{tool.namespace or ''}_{tool.name}"): tool for tool in tools}
        for ending in (f"_{self.server}_{self.tool}", f"_mcplane_{self.tool}"):
            for name, tool in names.items():
                if name.endswith(ending.replace("-", "_")):
                    return tool
        return None


type Script = Generator[Call, str, None]
"""Yields calls, and is sent each result as the model is shown it."""


class Run:
    """One performance of a script."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.replies: list[Reply] = []
        self.next_call: Call | None = None
        self.is_waiting = False
        self.waits = 0
        self.is_done = False
        self.failure: Exception | None = None

    def reply(self, results: list[str], tools: list[Tool]) -> Reply:
        # A client may send a request twice, and then gets the same reply.
        if len(results) >= len(self.replies):
            try:
                self.replies.append(self.advance(results, tools))
            except StopIteration:
                self.is_done = True
                self.replies.append("The script is done.")
            except Exception as failure:  # noqa: BLE001 - The test's own thread raises it again.
                self.failure = failure
                self.replies.append(f"The script failed: {failure}")
        return self.replies[min(len(results), len(self.replies) - 1)]

    def advance(self, results: list[str], tools: list[Tool]) -> Reply:
        if self.next_call is None:
            self.next_call = next(self.script)
        elif not self.is_waiting:
            self.next_call = self.script.send(results[-1])
        tool = self.next_call.find(tools)
        self.is_waiting = tool is None
        if tool:
            return ToolUse(tool, self.next_call.arguments)
        waiting = next((tool for tool in tools if tool.name in WAITING_TOOLS), None)
        self.waits += 1
        if waiting is None or self.waits > MAX_WAITS:
            raise LookupError(f"{self.next_call} is not among {[tool.name for tool in tools]}")
        time.sleep(1)
        return ToolUse(waiting, {})


class Model:
    def __init__(self, find_script: Callable[[str], Script]) -> None:
        self.find_script = find_script
        self.runs: dict[str, Run] = {}
        # A script may start another client, whose requests arrive meanwhile, so each name has its own lock.
        self.locks: dict[str, threading.Lock] = {}
        self.url = serve(self.respond)

    def respond(self, target: str, body: bytes) -> Response:
        path = urlsplit(target).path
        api = next((api for ending, api in STREAMS.items() if path.endswith(ending)), None)
        if api is None or not body:
            answer = side_answer(path)
            return NOT_FOUND if answer is None else Response("application/json", json.dumps(answer))
        stream = ""
        for event in api.events(self.reply(api.read(json.loads(body)))):
            stream += f"event: {event['type']}\n" if "type" in event else ""
            stream += f"data: {json.dumps(event)}\n\n"
        return Response("text/event-stream", stream)

    def reply(self, request: Request) -> Reply:
        name: str | None = None
        results: list[str] = []
        for item in request.history:
            if isinstance(item, Result):
                results.append(item.text)
            elif isinstance(item, Prompt) and (names := re.findall(r"RUN ([\w-]+)", item.text)):
                name = names[-1]
                results = []
        # A request with no tools asks for a title or a summary.
        if name is None or not request.tools:
            return "Noted."
        with self.locks.setdefault(name, threading.Lock()):
            if name not in self.runs or (not results and len(self.runs[name].replies) > 1):
                self.runs[name] = Run(self.find_script(name))
            return self.runs[name].reply(results, request.tools)
