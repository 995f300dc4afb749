"""Puts measured tables in the docs."""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def rewrite(page: str, name: str, block: str) -> None:
    """Replaces what stands between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    path, begin, end = DOCS / page, f"<!-- begin {name} -->\n", f"<!-- end {name} -->"
    text, count = re.subn(f"{begin}.*?{end}", lambda _: f"{begin}{block}\n{end}", path.read_text(), flags=re.DOTALL)
    if count != 1:
        sys.exit(f"{path} must have {begin.strip()} and {end} once")
    path.write_text(text)
