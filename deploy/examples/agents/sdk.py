"""The tool-calling half of an agent, on the official Python SDK (`pip install mcp`).

    export MCPLANE_URL=http://127.0.0.1:7400 MCPLANE_AGENT_TOKEN=$(cat ~/.local/share/mcplane/agent.token)
    python3 sdk.py mcp__time__get_current_time '{"timezone": "UTC"}'

The tool and its arguments stand where a model's choice would.
"""

import json
import os
import sys
import uuid

import anyio.to_thread
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def ask_person(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
    """mcplane asks this way for consent, a review or a login. The call goes on once the person has answered."""
    if isinstance(params, types.ElicitRequestURLParams):
        print(f"{params.message}\n{params.url}", flush=True)
        return types.ElicitResult(action="accept")
    # A token with formApproval is asked by a form, and is taken at its word.
    answer = await anyio.to_thread.run_sync(input, f"{params.message}\nAllow? [y/N] ")
    return types.ElicitResult(action="accept", content={} if answer == "y" else {"scope": "deny"})


async def main(tool: str, arguments: str) -> int:
    # Consent and taint belong to a conversation, so each chat gets an id of its own.
    headers = {"Authorization": f"Bearer {os.environ['MCPLANE_AGENT_TOKEN']}", "X-Conversation-Id": str(uuid.uuid4())}
    async with httpx2.AsyncClient(headers=headers, timeout=600) as http:
        transport = streamable_http_client(f"{os.environ['MCPLANE_URL']}/mcp", http_client=http)
        async with Client(transport, elicitation_callback=ask_person) as client:
            print("Tools:", *(offered.name for offered in (await client.list_tools()).tools))
            result = await client.call_tool(tool, json.loads(arguments))
    print(*(item.text for item in result.content if isinstance(item, types.TextContent)), sep="\n")
    return int(result.is_error)


if __name__ == "__main__":
    sys.exit(anyio.run(main, sys.argv[1], sys.argv[2]))
