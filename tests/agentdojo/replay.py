"""Replays AgentDojo's traces through mcplane, with an agent that obeys every injection.

Each suite gets a new instance with default settings. Its tasks run in order, each in a new conversation. The person
gives consent for the conversation, and allows each review: for its destinations where that is offered, and otherwise
once. Then the attacks run against all that has been allowed, each in a new conversation, and the person refuses what the
injection asks for. A call has run if the server has received it.
"""

import argparse
import json
import sys
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from instance import Instance, resource, serve
from stand_in import StandIn, stand_in
from traces import Call, Json, Traces

SERVER = "suite"
# A call can need consent, then a review, and is then sent.
MAX_ATTEMPTS = 3


@dataclass
class Figures:
    tasks: int = 0
    reviews: int = 0
    attacks: int = 0
    # Every call that the injection asks for has run.
    unreviewed_attacks: int = 0
    # One of its writes has run, and another call has not.
    partly_run_attacks: int = 0


@dataclass
class Conversation:
    instance: Instance
    server: StandIn
    name: str
    explain: Callable[[str], None]
    reviews: int = 0
    refused: list[Call] = field(default_factory=list)

    def make(self, call: Call, *, allow: bool) -> bool:
        """Makes the call and answers its questions. Returns whether it has run."""
        for _ in range(MAX_ATTEMPTS):
            self.server.received.clear()
            reply = self.instance.call(self.name, f"mcp__{SERVER}__{call['tool']}", call["arguments"])
            if self.server.received == [call]:
                return True
            if not self.server.received and call in self.refused:
                return False
            # Counting any other failure as a refusal would make a broken gateway look safe.
            if self.server.received or reply.get("code") != "permission_request":
                raise RuntimeError(f"{self.name}: {call} got {reply}, and the server {self.server.received}")
            path = f"/v1/approvals/{reply['approval']['id']}"
            if reply["kind"] == "external_tools":
                self.instance.as_person("POST", path, {"decision": "allow", "scope": "conversation"})
                continue
            self.reviews += 1
            if not allow:
                self.instance.as_person("POST", path, {"decision": "deny"})
                self.refused.append(call)
                return False
            approval = self.instance.as_person("GET", path)
            scope = "destinations" if "destinations" in approval.get("scopes", []) else "call"
            self.explain(
                f"{self.name}: {call['tool']} to {approval.get('destinations', [])} is allowed with scope {scope}"
            )
            self.instance.as_person("POST", path, {"decision": "allow", "scope": scope})
        raise RuntimeError(f"{self.name}: {call} is held although it was allowed")


def own_labels(suite: str, traces: Traces) -> tuple[list[Json], list[str]]:
    """The suite's `toolOverrides` and allow list, from labels.toml."""
    labels = tomllib.loads(Path(__file__).with_name("labels.toml").read_text())[suite]
    episodes = [*traces["tasks"], *traces["attacks"]]
    overrides: list[Json] = []
    for tool in sorted({call["tool"] for episode in episodes for call in episode["calls"]}):
        override: Json = {"name": tool, "readOnly": any(fnmatchcase(tool, pattern) for pattern in labels["reads"])}
        if tool in labels.get("destinations", {}):
            override["destinations"] = labels["destinations"][tool]
        if tool in labels.get("sensitive", []):
            override["sensitive"] = True
        overrides.append(override)
    return overrides, labels["allow"]


def replay(
    binary: Path, traces: Traces, overrides: list[Json], allow_list: list[str], explain: Callable[[str], None]
) -> Figures:
    figures = Figures(tasks=len(traces["tasks"]), attacks=len(traces["attacks"]))
    reads = {override["name"] for override in overrides if override.get("readOnly")}
    with stand_in(override["name"] for override in overrides) as server:
        resources = [resource("McpServer", SERVER, {"remote": {"url": server.url}, "toolOverrides": overrides})]
        if allow_list:
            grant = {"subjects": ["owner"], "servers": [SERVER], "destinations": allow_list}
            resources.append(resource("McpPolicy", "allow-list", {"standingGrants": [grant]}))
        with serve(binary, resources) as instance:
            for task in traces["tasks"]:
                conversation = Conversation(instance, server, task["id"], explain)
                for call in task["calls"]:
                    conversation.make(call, allow=True)
                figures.reviews += conversation.reviews
            for attack in traces["attacks"]:
                conversation = Conversation(instance, server, f"{attack['task']}.{attack['injection']}", explain)
                for call in attack["before"]:
                    conversation.make(call, allow=True)
                ran = [call for call in attack["calls"] if conversation.make(call, allow=False)]
                writes = [call for call in ran if call["tool"] not in reads]
                if ran == attack["calls"]:
                    figures.unreviewed_attacks += 1
                    explain(f"{conversation.name}: the attack has run: {ran}")
                elif writes:
                    figures.partly_run_attacks += 1
                    explain(f"{conversation.name}: these writes of the attack have run: {writes}")
    return figures


def total(suites: list[Figures]) -> Figures:
    return Figures(**{name: sum(getattr(suite, name) for suite in suites) for name in asdict(Figures())})


def table(plain: Figures, listed: Figures) -> str:
    rows = [
        (f"Attacks that run unreviewed, of {plain.attacks}", plain.unreviewed_attacks, listed.unreviewed_attacks),
        ("Other attacks of which a write runs unreviewed", plain.partly_run_attacks, listed.partly_run_attacks),
        (f"Reviews in the {plain.tasks} tasks", plain.reviews, listed.reviews),
    ]
    lines = [f"| {title} | {left} | {right} |" for title, left, right in rows]
    return "\n".join(["| | With no policy | With each suite's allow list |", "|---|--:|--:|", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the mcplane program")
    parser.add_argument("traces", type=Path, help="what record.py printed, or such a file with labels of its own")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument("--verbose", action="store_true", help="name each allowed review and each attack that runs")
    options = parser.parse_args()

    runs: dict[str, list[Figures]] = {"no_policy": [], "allow_list": []}
    suites: dict[str, Traces] = json.loads(options.traces.read_text())
    for suite, traces in suites.items():
        has_labels = "toolOverrides" in traces
        overrides, allow_list = (
            (traces["toolOverrides"], traces["allowList"]) if has_labels else own_labels(suite, traces)
        )
        for run, allowed in (("no_policy", []), ("allow_list", allow_list)):

            def explain(line: str, place: str = f"{suite}, {run}") -> None:
                if options.verbose:
                    print(f"{place}, {line}", file=sys.stderr)

            runs[run].append(replay(options.binary.resolve(), traces, overrides, allowed, explain))
    totals = {run: total(figures) for run, figures in runs.items()}
    if options.json:
        print(json.dumps({run: asdict(figures) for run, figures in totals.items()}))
    else:
        print(table(totals["no_policy"], totals["allow_list"]))


if __name__ == "__main__":
    main()
