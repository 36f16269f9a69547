"""Runs a command, such as a shell or tmux, in a new user's home, with the scripted model.

usage: tests/agents/isolate.sh python3 tests/agents/by_hand.py MCPLANE NEW_FOLDER COMMAND...

The prompt `RUN NAME` makes the calls of ~/NAME.json, which is a list of [SERVER, TOOL, ARGUMENTS]. SERVER is null for
a client's own tool. What the model is shown goes to ~/model.log. $SITE and $OTHER_SITE are two web sites.
"""

import json
import subprocess
import sys
from pathlib import Path

from home import Home, all_servers
from model import Call, Model, Script
from web import Site


def main(mcplane: str, folder: str, *command: str) -> int:
    path = Path(folder).resolve()

    def script(name: str) -> Script:
        for step in json.loads((path / f"{name}.json").read_text()):
            result = yield Call(*step)
            with (path / "model.log").open("a") as log:
                print(f"--- {name}: {step[1]}\n{result}", file=log)

    home = Home(path, Path(mcplane), Model(script).url, all_servers())
    environment = {**home.environment, "SITE": Site().url, "OTHER_SITE": Site().url}
    return subprocess.run(command, cwd=home.projects[0], env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
