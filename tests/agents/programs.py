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
    """These three go between the command and the prompt. The last two take up the latest chat."""
    resume: list[str]
    fork: list[str] | None
    shell: Callable[[str], Call]


CLAUDE_CODE = Program(
    name="claude-code",
    command=["claude", "--allowedTools=mcp__mcplane,Read,Bash", "--permission-mode=default"],
    headless=["-p"],
    resume=["--continue", "-p"],
    fork=["--continue", "--fork-session", "-p"],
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
    fork=None,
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
