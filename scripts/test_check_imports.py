"""check_imports.py finds each kind of violation, and nothing in what only looks like one."""

import tempfile
import unittest
from pathlib import Path

from check_imports import check_crates, check_files

SOUND = {
    "lib.rs": "mod high; mod low; pub use high::Top;",
    "high/mod.rs": "mod top; pub(crate) use top::{Top, make as build};",
    "high/top.rs": "use crate::low::{self, One}; pub struct Top; pub fn make() { low::two::get() }",
    "low/mod.rs": '#[cfg_attr(a, path = "one.rs")] mod arch; pub mod two; pub use arch::*;',
    "low/one.rs": "use super::two::get; pub struct One;",
    "low/two.rs": "pub fn get() {}",
}


class Imports(unittest.TestCase):
    def tree(self, files: dict[str, str]) -> Path:
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)
        return root

    def faults(self, code: str) -> str:
        """With `code` added to the lowest file."""
        root = self.tree({**SOUND, "low/two.rs": code + SOUND["low/two.rs"]})
        return "\n".join(check_files(root, ["high", "low"])).replace(f"{root}/", "")

    def test_an_import_from_above(self) -> None:
        for code in (
            "use crate::Top;",
            "use super::super::high::{build as b};",
            "use crate::high; fn f() { high::build() }",
            "use crate::*; fn f(_: Top) {}",
            "fn f<'a>(_: &'a str) { let _ = ('\"', ..crate::high::Top::new()); }",
            "mod inner { fn f() -> crate::Top {} }",
            "struct S { #[cfg(test)] a: u8, b: crate::Top }",
            "#[cfg(test)] mod tests {} pub use crate::Top; fn f(_: Top) {}",
        ):
            self.assertIn("low/two.rs imports high/top.rs, which is above it", self.faults(code), code)

    def test_a_circle_through_a_re_export(self) -> None:
        self.assertRegex(self.faults("use super::One;"), "^files of .* circle: low/(one|two).rs -> low/(one|two).rs")

    def test_what_is_no_import(self) -> None:
        for code in (
            "",
            "pub(super) use crate::Top;",
            '/// [`crate::Top`]\nconst A: &str = r#"" crate::Top"#;',
            "#[cfg(test)] mod tests { use crate::Top; }",
            "#[cfg(test)] fn f<A, B>(_: crate::Top) { super::One; }",
        ):
            self.assertEqual(self.faults(code), "", code)

    def test_a_folder_without_a_place(self) -> None:
        self.assertIn("low/one.rs is in none of the folders high", "".join(check_files(self.tree(SOUND), ["high"])))

    def test_the_order_of_crates(self) -> None:
        uses = {"a": "dependencies.b = '1'", "b": "target.x.dependencies.a = '1'", "c": ""}
        root = self.tree({f"{name}/Cargo.toml": f"package.name = '{name}'\n{line}" for name, line in uses.items()})
        faults = list(check_crates(root, {"a": ["b"], "b": []}))
        self.assertEqual(faults, ["b must not use a", "c has no place in the order of crates"])


if __name__ == "__main__":
    unittest.main()
