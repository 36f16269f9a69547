"""The four model APIs that the agent programs speak, as far as a scripted model needs them."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type Json = Any


@dataclass(frozen=True)
class Tool:
    name: str
    namespace: str | None = None


@dataclass(frozen=True)
class Prompt:
    text: str


@dataclass(frozen=True)
class Result:
    """The text of a tool's result, as the model is shown it."""

    text: str


@dataclass(frozen=True)
class ToolUse:
    tool: Tool
    arguments: Json


@dataclass(frozen=True)
class Request:
    history: list[Prompt | Result]
    tools: list[Tool]


type Reply = ToolUse | str


@dataclass(frozen=True)
class Api:
    read: Callable[[Json], Request]
    events: Callable[[Reply], list[Json]]
    """The reply as a stream."""


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def text_of(content: Json) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return str(content or "")


def read_anthropic(body: Json) -> Request:
    history: list[Prompt | Result] = []
    for message in body["messages"]:
        if message["role"] != "user":
            continue
        content = message["content"]
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            is_result = part["type"] == "tool_result"
            history.append(Result(text_of(part.get("content"))) if is_result else Prompt(part.get("text", "")))
    return Request(history, [Tool(tool["name"]) for tool in body.get("tools", [])])


def anthropic_events(reply: Reply) -> list[Json]:
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": reply}
    if isinstance(reply, ToolUse):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": reply.tool.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    stop_reason = "tool_use" if isinstance(reply, ToolUse) else "end_turn"
    return [
        {"type": "message_start", "message": {**message, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def read_responses(body: Json) -> Request:
    history: list[Prompt | Result] = []
    for item in body["input"]:
        if item.get("role") == "user":
            history.append(Prompt(text_of(item["content"])))
        elif item.get("type") == "function_call_output":
            history.append(Result(text_of(item["output"])))
    tools: list[Tool] = []
    for tool in body.get("tools", []):
        if tool["type"] == "namespace":
            tools += [Tool(member["name"], tool["name"]) for member in tool["tools"]]
        elif "name" in tool:
            tools.append(Tool(tool["name"]))
    return Request(history, tools)


def responses_events(reply: Reply) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    if isinstance(reply, ToolUse):
        item = {
            "type": "function_call",
            "call_id": new_id("call"),
            "name": reply.tool.name,
            "namespace": reply.tool.namespace,
            "arguments": json.dumps(reply.arguments),
        }
    response = {"id": new_id("resp"), "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": {**item, "id": new_id("item")}},
        {"type": "response.completed", "response": response},
    ]


def read_chat(body: Json) -> Request:
    history: list[Prompt | Result] = []
    for message in body["messages"]:
        if message["role"] == "user":
            history.append(Prompt(text_of(message["content"])))
        elif message["role"] == "tool":
            history.append(Result(text_of(message["content"])))
    return Request(history, [Tool(tool["function"]["name"]) for tool in body.get("tools", [])])


def chat_events(reply: Reply) -> list[Json]:
    choice: Json = {"delta": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    if isinstance(reply, ToolUse):
        function = {"name": reply.tool.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
        choice = {"delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    return [{"id": new_id("chat"), "object": "chat.completion.chunk", "choices": [{**choice, "index": 0}]}]


def read_gemini(body: Json) -> Request:
    history: list[Prompt | Result] = []
    for part in (part for message in body["contents"] if message["role"] == "user" for part in message["parts"]):
        if "functionResponse" in part:
            history.append(Result("\n".join(map(str, part["functionResponse"]["response"].values()))))
        else:
            history.append(Prompt(part.get("text", "")))
    declared = [tool for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
    return Request(history, [Tool(tool["name"]) for tool in declared])


def gemini_events(reply: Reply) -> list[Json]:
    part: Json = {"text": reply}
    if isinstance(reply, ToolUse):
        part = {"functionCall": {"name": reply.tool.name, "args": reply.arguments}, "thoughtSignature": "scripted"}
    candidate = {"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return [{"candidates": [candidate], "usageMetadata": usage}]


STREAMS = {
    "/v1/messages": Api(read_anthropic, anthropic_events),
    "/v1/responses": Api(read_responses, responses_events),
    "/v1/chat/completions": Api(read_chat, chat_events),
    ":streamGenerateContent": Api(read_gemini, gemini_events),
}
"""The APIs, by the end of their path."""


def side_answer(path: str) -> Json | None:
    """The answer to a request that is not a turn of the chat, or None if the path is unknown."""
    if path.endswith(("/count_tokens", ":countTokens")):
        return {"input_tokens": 10, "totalTokens": 10}
    if path.endswith(":generateContent"):
        # Gemini CLI asks the model who speaks next, and whether the chat is going round in circles.
        verdict = {"next_speaker": "user", "unproductive_state_confidence": 0, "unproductive_state_analysis": ""}
        return gemini_events(json.dumps(verdict))[0]
    return None
