"""Puts measured tables in the docs: whole in docs/data, and in short on the pages."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] + ["--:"] * (len(head) - 1), *rows])


def rewrite(page: str, name: str, block: str) -> None:
    """Replaces what stands between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    path, begin, end = DOCS / page, f"<!-- begin {name} -->\n", f"<!-- end {name} -->"
    text, count = re.subn(f"{begin}.*?{end}", lambda _: f"{begin}{block}\n{end}", path.read_text(), flags=re.DOTALL)
    if count != 1:
        sys.exit(f"{path} must have {begin.strip()} and {end} once")
    path.write_text(text)


def record(name: str, tables: str) -> None:
    """Writes Markdown tables to `docs/data/NAME.tsv`, with an empty line between them."""
    lines = (line for line in re.sub("[`*]", "", tables).strip().splitlines() if not re.fullmatch(r"[-:| ]+", line))
    rows = ("\t".join(map(str.strip, line.strip("|").split("|"))) for line in lines)
    (DOCS / f"data/{name}.tsv").write_text("\n".join(rows) + "\n")


def recorded(name: str) -> dict[str, dict[str, str]]:
    """The cells of a data file's last table, by row and column."""
    head, *rows = (line.split("\t") for line in (DOCS / f"data/{name}.tsv").read_text().split("\n\n")[-1].splitlines())
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}
