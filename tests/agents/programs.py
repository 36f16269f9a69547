"""How each agent program is run. Its own questions are switched off, so that only mcplane's are counted."""

from collections.abc import Callable
from dataclasses import dataclass

from model import Call


@dataclass(frozen=True)
class Program:
    name: str
    """As `mcplane init` takes it."""
    command: list[str]
    headless: list[str]
    """These three go between the command and the prompt."""
    resume: list[str]
    """Takes up the latest chat."""
    fork: Callable[[str], list[str]] | None
    """It is given the chat's id."""
    shell: Callable[[str], Call]


CLAUDE_CODE = Program(
    name="claude-code",
    command=["claude", "--allowedTools=mcp__mcplane,Read,Grep,Bash", "--permission-mode=default"],
    headless=["-p"],
    resume=["--continue", "-p"],
    fork=lambda chat: [f"--resume={chat}", "--fork-session", "-p"],
    shell=lambda line: Call(None, "Bash", {"command": line}),
)
CODEX = Program(
    name="codex",
    # A user trusts the hook at Codex's next start in a terminal. `exec` has an option in place of that question.
    command=[
        "codex",
        "exec",
        "--dangerously-bypass-hook-trust",
        "--sandbox=danger-full-access",
        "--config=mcp_servers.mcplane.default_tools_approval_mode=approve",
    ],
    headless=[],
    resume=["resume", "--last"],
    fork=lambda chat: ["fork", chat],
    shell=lambda line: Call(None, "exec_command", {"cmd": line}),
)
GEMINI = Program(
    name="gemini",
    command=["gemini", "--yolo"],
    headless=["-p"],
    resume=["--resume=latest", "-p"],
    fork=None,
    shell=lambda line: Call(None, "run_shell_command", {"command": line}),
)
OPENCODE = Program(
    name="opencode",
    command=["opencode", "run"],
    headless=[],
    resume=["--continue"],
    fork=None,
    shell=lambda line: Call(None, "bash", {"command": line}),
)
