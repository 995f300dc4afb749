#!/usr/bin/env python3
"""Check that imports go one way: between crates, between the folders of a crate, and between its files.

An import is a `use` or a path in the code, followed through re-exports to the file that defines the item.
`mod` lines, re-exports themselves and `#[cfg(test)]` code are none. Method calls are not seen.

This reads the source, for all features and architectures at once, and builds nothing. cargo-modules and
cargo-cycles find circles but know no order, cargo-archtest knows no crates, and cargo-pup needs a nightly compiler.
"""

import graphlib
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# What each crate may use.
CRATES = {
    "shuntfs": ["shunt-preload", "shunt-fuse", "shunt-logfs", "shunt-stack", "shunt-vfs", "shunt-log"],
    "shunt-jni": ["shunt-fuse", "shunt-vfs"],
    "shunt-preload": ["shunt-log"],
    "shunt-fuse": ["shunt-vfs"],
    "shunt-logfs": ["shunt-stack", "shunt-vfs", "shunt-log"],
    "shunt-stack": ["shunt-vfs"],
    "shunt-vfs": [],
    "shunt-log": [],
}
# The crates whose files form no circle. Each of the folders named uses only those after it.
FOLDERS = {
    "shunt-log": ["admin", "api", "buffer", "file", "order", "layout", "rights", "format", "sys"],
    "shunt-preload": [
        *(f"library/{folder}" for folder in ("start", "patch", "hooks", "process", "runtime")),
        "decoder",
        "protocol",
    ],
    "shunt-logfs": [],
}

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | [bc]?r(\#*)".*?"\1 | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])'
    | (?P<code> path\ =\ "[\w/]+\.rs"(?=\)?\]) | \w+ | :: | \.\. | \S )""",
    re.VERBOSE | re.DOTALL,
)
DEFINING = {"fn", "struct", "enum", "union", "trait", "type", "const", "static", "mut"}
OPENING, CLOSING = set("([{"), set(")]}")


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    # A name has one child for each `cfg`.
    children: dict[str, list["Module"]] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # The paths that `use` gives a name, one for each `cfg`. The name of a glob is `*`.
    bound: dict[str, list[list[str]]] = field(default_factory=dict)
    mentioned: list[list[str]] = field(default_factory=list)


def end_of(tokens: list[str], start: int, enders: str) -> int:
    """The index after the first of `enders` outside brackets, or of the bracket that closes around `start`."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in OPENING) - (tokens[at] in CLOSING)
        if depth < 0 or depth == 0 and tokens[at] in enders:
            return at + (depth == 0)
    return len(tokens)


def use_tree(tokens: list[str], prefix: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each name that a list of `use` trees binds, with its path."""
    while tokens:
        end = end_of(tokens, 0, ",")
        tree, tokens = tokens[: end - (tokens[end - 1] == ",")], tokens[end:]
        stop = next((at for at, token in enumerate(tree) if token in ("{", "as", "*")), len(tree))
        path = prefix + [token for token in tree[:stop] if token not in ("::", "$")]
        if tree[stop : stop + 1] == ["{"]:
            yield from use_tree(tree[stop + 1 : -1], path)
        else:
            path = path[:-1] if path[1:] and path[-1] == "self" else path
            yield tree[-1] if stop < len(tree) else path[-1], path


def load(file: Path, directory: Path, parent: Module | None) -> Iterator[Module]:
    """The module in `file`, and then those below it, whose files are in `directory`."""
    tokens = [match["code"] for match in TOKEN.finditer(file.read_text()) if match["code"]]
    return parse(tokens, Module(file, parent), directory)


def parse(tokens: list[str], module: Module, directory: Path) -> Iterator[Module]:
    yield module
    at = depth = 0
    paths: list[Path] = []
    while at < len(tokens):
        token, before, end = tokens[at], tokens[at - 1] if at else "", at + 1
        if token == "#" and re.match(r"#\[cfg\((all\()?test\b", "".join(tokens[at : at + 8])):
            # A field or an arm ends with a comma. An item may have commas among its generics.
            start = end_of(tokens, at, "]")
            is_item = not (DEFINING | {"impl", "mod", "use"}).isdisjoint(tokens[start : end_of(tokens, start, ",;}")])
            end = end_of(tokens, start, ";}" if is_item else ",;}")
        elif token.startswith("path ="):
            paths.append(module.file.parent / token.split('"')[1])
        elif token == "pub" and tokens[end] == "(":
            end = end_of(tokens, end, ")")
        elif token == "use" and tokens[end] != "<":
            end = end_of(tokens, at, ";")
            for name, path in use_tree(tokens[at + 1 : end - 1], []):
                module.bound.setdefault(name, []).append(path)
                if before not in ("pub", ")"):
                    module.mentioned.append(path)
        elif token == "mod":
            name, end = tokens[end], end_of(tokens, at, ";}")
            if tokens[end - 1] == "}":
                below = list(parse(tokens[at + 3 : end - 1], Module(module.file, module), directory / name))
            else:
                files = paths or [it for it in (directory / f"{name}.rs", directory / name / "mod.rs") if it.exists()]
                below, paths = [each for file in files for each in load(file, directory / name, module)], []
            module.children.setdefault(name, []).extend(each for each in below if each.parent is module)
            yield from below
        elif token.isidentifier():
            while tokens[end : end + 1] == ["::"] and tokens[end + 1].isidentifier():
                end += 2
            if before in DEFINING and depth == 0 and end == at + 1:
                module.defined.add(token)
            elif before not in (".", "::", "fn", "'"):
                module.mentioned.append(tokens[at:end:2])
        depth += (token in OPENING) - (token in CLOSING)
        at = end


def resolve(module: Module, path: list[str], seen: frozenset[tuple[Module, str]] = frozenset()) -> set[Path]:
    """The files that define what `path` names in `module`. None do for a module, or for what another crate has."""
    if not path or (module, path[0]) in seen:
        return set()
    name, rest = path[0], path[1:]
    if name == "crate":
        return resolve(module.parent, path, seen) if module.parent else resolve(module, rest, seen)
    steps = {**module.children, "self": [module], "super": [module.parent or module]}.get(name)
    if steps and rest:
        return {file for step in steps for file in resolve(step, rest, seen)}
    if name in module.defined:
        return {module.file}
    ways = [bound + rest for bound in module.bound.get(name, [])] or [glob + path for glob in module.bound.get("*", [])]
    return {file for way in ways for file in resolve(module, way, seen | {(module, name)})}


def imports(source: Path) -> dict[Path, set[Path]]:
    """For each file of a library, the others that it imports."""
    graph: dict[Path, set[Path]] = {}
    for module in list(load(source / "lib.rs", source, None)):
        used = {file for path in module.mentioned for file in resolve(module, path)} - {module.file}
        graph.setdefault(module.file, set()).update(used)
    return graph


def check_files(source: Path, folders: list[str]) -> Iterator[str]:
    def rank(file: Path) -> int:
        inside = file.relative_to(source).with_suffix("")
        return next((index for index, folder in enumerate(folders) if inside.is_relative_to(folder)), -1)

    graph = imports(source)
    for file, used in sorted(graph.items()):
        is_root = file.name in ("lib.rs", "mod.rs") and any((source / it).is_relative_to(file.parent) for it in folders)
        if folders and rank(file) < 0 and not is_root:
            yield f"{file} is in none of the folders {', '.join(folders)}"
        yield from (f"{file} imports {other}, which is above it" for other in sorted(used) if rank(other) < rank(file))
    try:
        graphlib.TopologicalSorter({file: sorted(used) for file, used in graph.items()}).prepare()
    except graphlib.CycleError as error:
        circle = " -> ".join(str(file.relative_to(source)) for file in reversed(error.args[1]))
        yield f"files of {source} import each other in a circle: {circle}"


def check_crates(directory: Path, allowed: dict[str, list[str]]) -> Iterator[str]:
    manifests = [tomllib.loads(path.read_text()) for path in sorted(directory.glob("*/Cargo.toml"))]
    names = {manifest["package"]["name"] for manifest in manifests}
    for manifest in manifests:
        name, tables = manifest["package"]["name"], [manifest, *manifest.get("target", {}).values()]
        used = {it for table in tables for kind in ("dependencies", "build-dependencies") for it in table.get(kind, {})}
        if name not in allowed:
            yield f"{name} has no place in the order of crates"
        else:
            yield from (f"{name} must not use {other}" for other in sorted(used & names - set(allowed[name])))


def main() -> int:
    crates = Path("crates")
    faults = list(check_crates(crates, CRATES))
    for crate, folders in FOLDERS.items():
        faults += check_files(crates / crate / "src", folders)
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
