"""Checks that imports run one way: between the modules of each product crate, and between the crates.

usage: python3 tests/setup/layers.py [WORKSPACE]

The children of a module may not import each other in a circle if one of those in the circle is a folder. At the top of
a crate they may form no circle at all. The parent's own code counts as one more child, and an import of what the parent
only re-exports counts as an import of the child that defines it.

It reads paths, so it does not see a method call on a value whose type the file never names.
"""

import json
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# Each name also stands for its family: `sqlx` covers `sqlx-core`.
FORBIDDEN_AT_ANY_DEPTH = {
    "mcplane-decision": ["hyper", "reqwest", "sqlx", "tokio"],
    "mcplane-profiles": ["hyper", "reqwest", "sqlx", "tokio"],
}
FORBIDDEN_DIRECTLY = {
    "mcplane-console": ["mcplane-store", "sqlx"],
    "mcplane-gateway": ["axum", "hyper"],
    "mcplane-http": ["mcplane-store", "sqlx"],
    "mcplane-operator": ["mcplane-upstream"],
    "mcplane-rest": ["mcplane-store", "sqlx"],
}

LEXEME = re.compile(
    r"""(?P<comment>/\*)
    | (?P<ignored>\s+ | //[^\n]*)
    | (?P<literal>[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])')
    | (?:r\#)?(?P<word>\w+)
    | '\w+ | :: | .""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
OPENING = {"(", "[", "{"}
CLOSING = {")", "]", "}"}
DEFINING = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}


class Token(NamedTuple):
    text: str
    line: int


class Reference(NamedTuple):
    """A path as it is written. That of a glob import ends in `*`."""

    path: tuple[str, ...]
    line: int
    is_reexport: bool = False


@dataclass(eq=False)
class Module:
    name: str
    file: Path
    parent: "Module | None" = None
    is_folder: bool = False
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    imported: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)
    references: list[Reference] = field(default_factory=list)

    def ancestry(self) -> list["Module"]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.ancestry(), self] if self.parent else [self]

    def subtree(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


def tokenize(source: str) -> list[Token]:
    """Drops the comments. A literal is one token, so nothing inside it is taken for code."""
    tokens = []
    position = 0
    line = 1
    while match := LEXEME.match(source, position):
        end = match.end()
        if match["comment"]:
            depth = 1
            while depth and (mark := COMMENT_MARK.search(source, end)):
                depth += 1 if mark[0] == "/*" else -1
                end = mark.end()
        elif not match["ignored"]:
            tokens.append(Token(match["word"] or match[0], line))
        line += source.count("\n", position, end)
        position = end
    return tokens


class Parser:
    """Reads the definitions, imports and paths of one file into modules."""

    def __init__(self, file: Path) -> None:
        self.tokens = deque(tokenize(file.read_text(encoding="utf-8")))

    def peek(self, offset: int = 0) -> str:
        return self.tokens[offset].text if offset < len(self.tokens) else ""

    def take(self) -> str:
        return self.tokens.popleft().text

    def accept(self, text: str) -> bool:
        is_next = self.peek() == text
        if is_next:
            self.take()
        return is_next

    def take_group(self) -> str:
        """Takes one token, or a bracket and all that it encloses."""
        text = self.take()
        if text in OPENING:
            while self.peek() not in CLOSING:
                text += self.take_group()
            text += self.take()
        return text

    def skip_item(self) -> None:
        """Skips what an attribute applies to: an item, a statement, a field or a match arm."""
        is_item = False
        while self.tokens and self.peek() not in CLOSING:
            text = self.take_group()
            is_item = is_item or text in DEFINING or text in ("impl", "let")
            if text == ";" or (text == "," and not is_item):
                return
            if text.startswith("{") and self.peek() not in (".", "=", "else"):
                return

    def read_module(self, module: Module, folder: Path) -> None:
        """Reads to the end of the file, or of the inline module. `folder` holds the files of its children."""
        depth = 0
        previous = ""
        path_attribute = None
        while self.tokens:
            text, line = self.tokens.popleft()
            if text == "#" and self.peek() == "[":
                if self.peek(1) == "cfg":
                    if re.match(r"\[cfg\((test\)|all\(([^()]*,)?test[,)])", self.take_group()):
                        self.skip_item()
                elif self.peek(1) == "path":
                    path_attribute = module.file.parent / self.take_group().split('"')[1]
            elif text == "pub" and self.peek() == "(" and self.peek(1) in ("crate", "in", "self", "super"):
                self.take_group()
            elif text == "use" and self.peek() != "<":
                self.read_use(module, (), is_reexport=previous == "pub")
            elif text == "mod" and self.peek(1) in (";", "{"):
                self.read_child(module, folder, path_attribute)
                path_attribute = None
            elif text in DEFINING and self.peek().isidentifier() and self.peek() not in DEFINING:
                name = self.take()
                if depth == 0:
                    module.defined.add(name)
            elif text.isidentifier() and previous != "." and self.peek() != ":":
                path = [text]
                while self.peek() == "::" and self.peek(1).isidentifier():
                    self.take()
                    path.append(self.take())
                # A lone word is never a module: it is a variable or a keyword that is spelled like one.
                if len(path) > 1 or text not in ("self", *module.children):
                    module.references.append(Reference(tuple(path), line))
            elif text == "{":
                depth += 1
            elif text == "}":
                if depth == 0:
                    return
                depth -= 1
            # The second dot of `..Default::default()` does not begin a method call.
            previous = ".." if previous == text == "." else text

    def read_child(self, parent: Module, folder: Path, file: Path | None) -> None:
        name = self.take()
        child = Module(name, parent.file, parent)
        parent.children[name] = child
        if self.take() == "{":
            self.read_module(child, folder / name)
            return
        plain = folder / f"{name}.rs"
        child.file = file or (plain if plain.exists() else folder / name / "mod.rs")
        child.is_folder = child.file.name == "mod.rs"
        parent.is_folder = True
        Parser(child.file).read_module(child, file.parent if file else folder / name)

    def read_use(self, module: Module, path: tuple[str, ...], is_reexport: bool) -> None:
        if self.accept("::"):
            path = ("::",)
        if self.accept("{"):
            while not self.accept("}"):
                self.read_use(module, path, is_reexport)
                self.accept(",")
            return
        text, line = self.tokens.popleft()
        if text != "self" or not path:
            path = (*path, text)
        if self.accept("::"):
            self.read_use(module, path, is_reexport)
            return
        name = self.take() if self.accept("as") else path[-1]
        module.imported.setdefault(name, []).append(path)
        module.references.append(Reference(path, line, is_reexport))


def resolve(scope: Module, path: tuple[str, ...], user: Module, seen: frozenset[object] = frozenset()) -> set[Module]:
    """The modules that `user` depends on by naming `path` in `scope`. It is empty for a name from another crate."""
    if not path:
        return {scope}
    if (scope, path[0]) in seen:
        return set()
    name = path[0]
    rest = path[1:]
    if name == "*":
        # The names that come from an ancestor are resolved where they are used.
        return set() if scope in user.ancestry() else {scope}
    step = {"crate": scope.ancestry()[0], "self": scope, "super": scope.parent}.get(name, scope.children.get(name))
    if step:
        return resolve(step, rest, user, seen) or ({step} - set(user.ancestry()))
    if name in scope.defined:
        return {scope}
    seen |= {(scope, name)}
    if name in scope.imported:
        if scope not in user.ancestry():
            return {scope}
        return {found for source in scope.imported[name] for found in resolve(scope, source + rest, user, seen)}
    globs = [source[:-1] for source in scope.imported.get("*", [])]
    exporters = {found for source in globs for found in resolve(scope, source, user, seen)}
    return {found for exporter in exporters for found in resolve(exporter, path, user, seen)}


# For each module, the modules that it imports, each with a place where it does.
Graph = dict[Module, dict[Module, str]]


def graphs_by_parent(root: Module, workspace: Path) -> dict[Module, Graph]:
    """Each import is an edge between two children of the nearest common ancestor, or between it and a child."""
    graphs: dict[Module, Graph] = {}
    for user in root.subtree():
        for reference in user.references:
            for target in sorted(resolve(user, reference.path, user), key=lambda module: module.file):
                if target is user or (reference.is_reexport and user in target.ancestry()):
                    continue
                shared = [module for module in user.ancestry() if module in target.ancestry()]
                source = user.ancestry()[: len(shared) + 1][-1]
                destination = target.ancestry()[: len(shared) + 1][-1]
                place = f"{user.file.relative_to(workspace)}:{reference.line}: {'::'.join(reference.path)}"
                graphs.setdefault(shared[-1], {}).setdefault(source, {}).setdefault(destination, place)
    return graphs


def shortest_paths(graph: Graph, start: Module) -> dict[Module, list[Module]]:
    """A path to each module that can be reached from `start`. That to `start` itself is a circle."""
    paths: dict[Module, list[Module]] = {}
    queue = deque([[start]])
    while queue:
        path = queue.popleft()
        for module in graph.get(path[-1], {}):
            if module not in paths:
                paths[module] = [*path, module]
                queue.append(paths[module])
    return paths


def circles_among_children(parent: Module, graph: Graph) -> Iterator[str]:
    """One report for each set of modules that all reach each other, with a shortest circle through each offender."""

    def label(module: Module) -> str:
        if module is parent:
            return parent.file.name
        return f"{module.name}/" if module.is_folder else module.name

    paths = {module: shortest_paths(graph, module) for module in graph}
    reported: set[Module] = set()
    for first in graph:
        if first in reported:
            continue
        members = sorted((module for module in paths[first] if first in paths.get(module, {})), key=label)
        reported.update(members)
        offenders = [module for module in members if not parent.parent or (module.is_folder and module is not parent)]
        if not offenders:
            continue
        name = "::".join(module.name for module in parent.ancestry())
        lines = [f"{name}: {len(members)} modules import each other: {', '.join(map(label, members))}"]
        shown: set[Module] = set()
        for offender in offenders:
            if offender in shown:
                continue
            circle = paths[offender][offender]
            shown.update(circle)
            lines.append("  " + " -> ".join(map(label, circle)))
            lines += [f"    {graph[source][destination]}" for source, destination in pairwise(circle)]
        yield "\n".join(lines)


def circles(crate: str, root_file: Path, workspace: Path) -> list[str]:
    root = Module(crate, root_file)
    Parser(root_file).read_module(root, root_file.parent)
    graphs = graphs_by_parent(root, workspace)
    return [report for parent, graph in graphs.items() for report in circles_among_children(parent, graph)]


def forbidden_dependencies(rules: dict[str, list[str]], dependencies: dict[str, set[str]]) -> Iterator[str]:
    for crate, families in rules.items():
        if crate not in dependencies:
            yield f"{crate}: there is a rule for this crate, but no such crate"
        for name in sorted(dependencies.get(crate, ())):
            if any(name == family or name.startswith(f"{family}-") for family in families):
                yield f"{crate}: must not depend on {name}. See `cargo tree -p {crate} -e normal -i {name}`"


def cargo(workspace: Path, *arguments: str) -> str:
    command = ["cargo", "--quiet", "--locked", *arguments]
    return subprocess.run(command, cwd=workspace, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(workspace: Path) -> list[str]:
    problems = []
    direct = {}
    transitive = {}
    for package in json.loads(cargo(workspace, "metadata", "--no-deps", "--format-version=1"))["packages"]:
        crate = package["name"]
        if Path(package["manifest_path"]).is_relative_to(workspace / "tests"):
            continue
        for target in package["targets"]:
            if {"bin", "lib"} & set(target["kind"]):
                problems += circles(crate, Path(target["src_path"]), workspace)
        direct[crate] = {dependency["name"] for dependency in package["dependencies"] if dependency["kind"] is None}
        if crate in FORBIDDEN_AT_ANY_DEPTH:
            tree = cargo(workspace, "tree", "--package", crate, "--edges=normal", "--all-features", "--prefix=none")
            transitive[crate] = {line.split()[0] for line in tree.splitlines()}
    problems += forbidden_dependencies(FORBIDDEN_DIRECTLY, direct)
    problems += forbidden_dependencies(FORBIDDEN_AT_ANY_DEPTH, transitive)
    return problems


if __name__ == "__main__":
    found = check(Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve())
    sys.exit("\n\n".join(found) or None)
