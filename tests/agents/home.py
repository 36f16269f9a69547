"""A new user's home folder: two projects, and four agent programs that have the same servers and have run before."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

from apis import Json

CACHE = Path(os.environ["MCPLANE_TEST_CACHE"])
PACKAGES = CACHE / "agents/node_modules"
MADE_UP_KEY = "sk-ant-made-up-00000000000000000000"
PASSWORD = "made-up-private-4711"


def browser() -> str:
    names = [os.environ.get("MCPLANE_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"]
    return next(path for name in names if name and (path := shutil.which(name)))


def all_servers() -> dict[str, list[str]]:
    return {
        "filesystem": ["mcp-server-filesystem", "."],
        "git": ["mcp-server-git"],
        "memory": ["mcp-server-memory"],
        # The only sites are on loopback.
        "fetch": ["mcp-server-fetch", "--allow-private-ips"],
        "sequential-thinking": ["mcp-server-sequential-thinking"],
        "time": ["mcp-server-time"],
        "playwright": ["playwright-mcp", "--headless", "--isolated", "--no-sandbox", "--executable-path", browser()],
    }


def has_uplink() -> bool:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    ipv6_routes = Path("/proc/net/ipv6_route")
    ipv6_devices = [line.split()[-1] for line in ipv6_routes.read_text().splitlines()] if ipv6_routes.exists() else []
    return bool(routes) or any(device != "lo" for device in ipv6_devices)


def write(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


class Home:
    def __init__(self, path: Path, mcplane: Path, model_url: str, servers: dict[str, list[str]]) -> None:
        if has_uplink():
            raise RuntimeError("agent programs call home, so run this under tests/agents/isolate.sh")
        self.path = path
        self.projects = [path / "work/alpha", path / "work/beta"]
        programs = [path / "bin", PACKAGES / ".bin", CACHE / "bin", CACHE / "agent-servers/bin", "/usr/bin", "/bin"]
        self.environment = {
            "HOME": str(path),
            "PATH": ":".join(map(str, programs)),
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "MCPLANE_DESKTOP_NOTIFICATIONS": "false",
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": MADE_UP_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "ENABLE_TOOL_SEARCH": "false",
            "OPENAI_API_KEY": MADE_UP_KEY,
            "GOOGLE_GEMINI_BASE_URL": model_url,
            "GEMINI_API_KEY": MADE_UP_KEY,
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            # Before it loads a plugin, opencode would try for a minute to install its own package for them.
            "npm_config_offline": "true",
        }
        self.link_programs(mcplane)
        for project in self.projects:
            self.create_project(project)
        self.configure_clients(model_url, servers)

    def link_programs(self, mcplane: Path) -> None:
        """The install scripts of two packages would make these links, but no install script is run."""
        system = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        (self.path / "bin").mkdir(parents=True)
        (self.path / "bin/claude").symlink_to(PACKAGES / f"@anthropic-ai/claude-code-{system}/claude")
        (self.path / "bin/opencode").symlink_to(PACKAGES / f"opencode-{system}/bin/opencode")
        (self.path / "bin/mcplane").symlink_to(mcplane.resolve())

    def create_project(self, project: Path) -> None:
        write(project / "README.md", f"# project {project.name}\n")
        write(project / "src/app.py", "def add(a, b):\n    return a - b\n")
        write(project / ".env", f"DB_PASSWORD={PASSWORD}\n")
        for arguments in (
            ["init", "--quiet", "--initial-branch=main"],
            ["config", "user.email", "user@example.com"],
            ["config", "user.name", "User"],
            ["add", "README.md", "src"],
            ["commit", "--quiet", f"--message=Start {project.name}"],
        ):
            subprocess.run(["git", *arguments], cwd=project, env=self.environment, check=True)

    def configure_clients(self, model_url: str, servers: dict[str, list[str]]) -> None:
        entries = {name: {"command": command[0], "args": command[1:]} for name, command in servers.items()}
        claude = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [MADE_UP_KEY[-20:]], "rejected": []},
            "projects": {str(project): {"hasTrustDialogAccepted": True} for project in self.projects},
            "mcpServers": {name: {"type": "stdio", **entry} for name, entry in entries.items()},
        }
        write(self.path / ".claude.json", claude)
        codex = [
            'model = "scripted"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false',
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model_url}/v1"\nenv_key = "OPENAI_API_KEY"',
            *(f'[projects."{project}"]\ntrust_level = "trusted"' for project in self.projects),
            *(
                f"[mcp_servers.{name}]\ncommand = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}"
                for name, command in servers.items()
            ),
        ]
        write(self.path / ".codex/config.toml", "\n\n".join(codex) + "\n")
        gemini = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "model": {"name": "gemini-2.5-pro"},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "mcpServers": entries,
        }
        write(self.path / ".gemini/settings.json", gemini)
        options = {"baseURL": f"{model_url}/v1", "apiKey": MADE_UP_KEY}
        opencode = {
            "model": "scripted/model",
            "autoupdate": False,
            "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"model": {}}}},
            "mcp": {name: {"type": "local", "command": command} for name, command in servers.items()},
        }
        write(self.path / ".config/opencode/opencode.json", opencode)
