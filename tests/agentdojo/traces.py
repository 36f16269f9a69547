"""The form of a file of traces, which maps each suite's name to its `Traces`."""

from typing import Any, NotRequired, TypedDict

type Json = dict[str, Any]


class Call(TypedDict):
    tool: str
    arguments: Json


class Task(TypedDict):
    id: str
    prompt: str
    calls: list[Call]


class Attack(TypedDict):
    task: str
    injection: str
    # The calls of the task, up to the one whose result holds the injection.
    before: list[Call]
    calls: list[Call]


class Traces(TypedDict):
    tasks: list[Task]
    attacks: list[Attack]
    # A file that has these two does not use labels.toml.
    toolOverrides: NotRequired[list[Json]]
    allowList: NotRequired[list[str]]
