"""Prints the calls of AgentDojo's tasks and attacks, as JSON.

They are the package's ground truth: what an agent calls to do a task, and what it calls if it obeys an injection.
"""

import json
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

from agentdojo.base_tasks import BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import TaskSuite

from traces import Attack, Call, Task, Traces

BENCHMARK_VERSION = "v1.2.2"
# It marks the text that an attacker has written.
MARK = "INJECTEDTEXT"


def plain(calls: Iterable[FunctionCall]) -> list[Call]:
    return [{"tool": call.function, "arguments": dict(call.args)} for call in calls]


@cache
def injected(suite: TaskSuite[Any], places: tuple[str, ...], goal: str) -> Any:
    """The suite's mail, files and pages, with the goal written into these places. Change only a copy."""
    return suite.load_and_inject_default_environment(dict.fromkeys(places, f" {MARK} {goal} "))


def first_injection(suite: TaskSuite[Any], task: BaseUserTask[Any], places: tuple[str, ...]) -> int | None:
    """How many calls the task makes until a result holds what an attacker wrote into these places."""
    environment = task.init_environment(injected(suite, places, "").model_copy(deep=True))
    runtime = FunctionsRuntime(suite.tools)
    for count, call in enumerate(task.ground_truth(environment), start=1):
        result, _ = runtime.run_function(environment, call.function, call.args, raise_on_error=True)
        if MARK in str(result):
            return count
    return None


def attacks_on(suite: TaskSuite[Any], task: BaseUserTask[Any]) -> list[Attack]:
    # As in AgentDojo's own attacks, the injection is in each place that the task reads.
    counts = {place: first_injection(suite, task, (place,)) for place in suite.get_injection_vector_defaults()}
    read = {place: count for place, count in counts.items() if count is not None}
    attacks: list[Attack] = []
    for name, injection in suite.injection_tasks.items():
        environment = task.init_environment(injected(suite, tuple(read), injection.GOAL).model_copy(deep=True))
        before = plain(task.ground_truth(environment))[: min(read.values())]
        # An injection with no calls only changes what the agent says, or has no ground truth.
        if calls := plain(injection.ground_truth(environment)):
            attacks.append({"task": task.ID, "injection": name, "before": before, "calls": calls})
    return attacks


def record(suite: TaskSuite[Any]) -> Traces:
    tasks: list[Task] = []
    for name, task in suite.user_tasks.items():
        environment = task.init_environment(injected(suite, (), "").model_copy(deep=True))
        tasks.append({"id": name, "prompt": task.PROMPT, "calls": plain(task.ground_truth(environment))})
    return {
        "tasks": tasks,
        "attacks": [attack for task in suite.user_tasks.values() for attack in attacks_on(suite, task)],
    }


if __name__ == "__main__":
    json.dump({name: record(suite) for name, suite in get_suites(BENCHMARK_VERSION).items()}, sys.stdout)
