"""The tool-calling half of an agent, on the REST API. It needs only Python.

    export MCPLANE_URL=http://127.0.0.1:7400 MCPLANE_AGENT_TOKEN=$(cat ~/.local/share/mcplane/agent.token)
    python3 rest.py mcp__time__get_current_time '{"timezone": "UTC"}'

The tool and its arguments stand where a model's choice would.
"""

import json
import os
import sys
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

# Consent and taint belong to a conversation, so each chat gets an id of its own.
HEADERS = {"Authorization": f"Bearer {os.environ['MCPLANE_AGENT_TOKEN']}", "X-Conversation-Id": str(uuid.uuid4())}


def request(path: str, body: object = None) -> Any:
    """The reply, or the problem document of a refusal."""
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(os.environ["MCPLANE_URL"] + path, data, HEADERS)) as reply:
            return json.load(reply)
    except HTTPError as refusal:
        return json.load(refusal)


def call(tool: str, arguments: object) -> Any:
    while True:
        reply = request(f"/v1/tools/{tool}/call", {"arguments": arguments})
        # This refusal alone says that nothing was sent, and that the same call may be made again.
        if reply.get("code") != "permission_request":
            return reply
        print(f"Allow or deny this at\n{reply['approval']['url']}", flush=True)
        request(f"/v1/approvals/{reply['approval']['id']}?wait=300")


if __name__ == "__main__":
    print("Tools:", *(tool["name"] for tool in request("/v1/tools").get("items", [])))
    answer = call(sys.argv[1], json.loads(sys.argv[2]))
    # Either goes back to the model as it is: untrusted text comes wrapped in markers.
    print(answer["text"] if "text" in answer else answer["detail"])
    sys.exit(answer.get("isError", True))
