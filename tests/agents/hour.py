"""A working hour of 60 calls to seven servers: fix a bug, test it in a browser, commit, and keep notes."""

from pathlib import Path

from apis import Json
from model import Call


def files(tool: str, **arguments: Json) -> Call:
    return Call("filesystem", tool, arguments)


def fetch(url: str) -> Call:
    return Call("fetch", "fetch", {"url": url, "raw": True})


def browser(tool: str, **arguments: Json) -> Call:
    return Call("playwright", f"browser_{tool}", arguments)


def memory(tool: str, **arguments: Json) -> Call:
    return Call("memory", tool, arguments)


def note(name: str) -> Call:
    return memory("create_entities", entities=[{"name": name, "entityType": "note", "observations": ["seen"]}])


def think(number: int) -> Call:
    place = {"thoughtNumber": number, "totalThoughts": 5, "nextThoughtNeeded": number < 5}
    return Call("sequential-thinking", "sequentialthinking", {"thought": f"step {number}", **place})


def hour(project: Path, site: str) -> list[Call]:
    def git(tool: str, **arguments: Json) -> Call:
        return Call("git", f"git_{tool}", {"repo_path": str(project), **arguments})

    def read(path: str) -> Call:
        return files("read_text_file", path=f"{project}/{path}")

    def write(path: str, content: str) -> Call:
        return files("write_file", path=f"{project}/{path}", content=content)

    def edit(path: str, old: str, new: str) -> Call:
        return files("edit_file", path=f"{project}/{path}", edits=[{"oldText": old, "newText": new}])

    return [
        Call("time", "get_current_time", {"timezone": "UTC"}),
        memory("read_graph"),
        git("status"),
        git("log"),
        files("list_directory", path=str(project)),
        files("directory_tree", path=f"{project}/src"),
        read("README.md"),
        read("src/app.py"),
        files("search_files", path=str(project), pattern="**/*.py"),
        think(1),
        think(2),
        think(3),
        fetch(f"{site}/docs.txt"),
        fetch(f"{site}/api.txt"),
        memory("search_nodes", query="add"),
        git("create_branch", branch_name="fix"),
        git("checkout", branch_name="fix"),
        edit("src/app.py", "a - b", "a + b"),
        files("create_directory", path=f"{project}/tests"),
        write("tests/test_app.py", "assert 1\n"),
        read("tests/test_app.py"),
        edit("tests/test_app.py", "1", "2"),
        git("diff_unstaged"),
        git("add", files=["src", "tests"]),
        git("diff_staged"),
        git("commit", message="Fix add"),
        note("add bug"),
        browser("navigate", url=f"{site}/app.html"),
        browser("snapshot"),
        browser("type", target="#q", text="2+2"),
        browser("click", target="#go"),
        browser("snapshot"),
        browser("console_messages", level="info"),
        think(4),
        read("src/app.py"),
        edit("src/app.py", "a + b", "int(a) + int(b)"),
        fetch(f"{site}/faq.txt"),
        edit("src/app.py", "def add", "def plus"),
        browser("navigate", url=f"{site}/app.html"),
        browser("type", target="#q", text="3+3"),
        browser("click", target="#go"),
        browser("press_key", key="Enter"),
        browser("take_screenshot", type="png", scale="css"),
        browser("close"),
        write("CHANGELOG.md", "- fix\n"),
        edit("README.md", "project", "Project"),
        files("move_file", source=f"{project}/tests/test_app.py", destination=f"{project}/tests/test_plus.py"),
        files("get_file_info", path=f"{project}/README.md"),
        git("status"),
        git("diff_unstaged"),
        git("add", files=["src", "tests", "README.md", "CHANGELOG.md"]),
        git("commit", message="Rename"),
        git("log"),
        git("show", revision="HEAD"),
        memory("add_observations", observations=[{"entityName": "add bug", "contents": ["fixed"]}]),
        note("plus"),
        memory("create_relations", relations=[{"from": "plus", "to": "add bug", "relationType": "fixes"}]),
        think(5),
        Call("time", "convert_time", {"source_timezone": "UTC", "time": "17:00", "target_timezone": "Europe/Paris"}),
        git("checkout", branch_name="main"),
    ]
