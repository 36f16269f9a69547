"""Tests layers.py on small crates with planted circles."""

import tempfile
import unittest
from pathlib import Path

import layers

TWO_MODULES = {"lib.rs": "mod a; mod b;", "b.rs": "use crate::a::A; pub struct B;"}


def circles(files: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory)
        for name, source in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(source, encoding="utf-8")
        return layers.circles("demo", workspace / "lib.rs", workspace)


def members(files: dict[str, str]) -> list[str]:
    return [report.splitlines()[0].rpartition(": ")[2] for report in circles(files)]


class Circles(unittest.TestCase):
    def test_the_report_gives_the_file_and_line_of_each_edge(self) -> None:
        files = {
            "lib.rs": "mod a; mod b; mod c; mod outside;",
            "a/mod.rs": "mod inner;",
            "a/inner.rs": '/* one\ntwo */ const S: &str = "\n";\nuse crate::{\n    b::B,\n};',
            "b.rs": "\nfn f() { super::c::g() }",
            "c.rs": "use crate::a;",
            "outside.rs": "use crate::a;",
        }
        expected = [
            "demo: 3 modules import each other: a/, b, c",
            "  a/ -> b -> c -> a/",
            "    a/inner.rs:5: crate::b::B",
            "    b.rs:2: super::c::g",
            "    c.rs:1: crate::a",
        ]
        self.assertEqual(circles(files), ["\n".join(expected)])

    def test_every_form_of_path_is_followed(self) -> None:
        for source in [
            "use crate::b::B;",
            "use super::b;",
            "use self::super::b::*;",
            "pub use crate::b::B;",
            "use {std::fmt, crate::{b::{self as other, B as C}}};",
            "use crate as top; fn f(_: top::b::B) {}",
            "use super::*; fn f(_: b::B) {}",
            "fn f() { use crate::b::B; }",
            "fn f() -> Vec<crate::b::B> { vec![] }",
            "fn f() -> S { S { ..crate::b::new() } }",
            "mod inner { use super::super::b::B; }",
            "macro_rules! m { () => { $crate::b::B } }",
            "fn f<'a>(_: &'a str, _: crate::b::B, _: &'a str) {}",
            "fn f() { g('\"', '\\'', crate::b::B, \"//\") }",
            "#[cfg(not(test))] use crate::b::B;",
            "#[cfg(any(test, unix))] use crate::b::B;",
            "#[cfg(test)] mod tests; use crate::b::B;",
            "#[cfg(test)] fn f() {} use crate::b::B;",
            "struct S { #[cfg(test)] x: u8, y: crate::b::B }",
        ]:
            with self.subTest(source):
                self.assertEqual(members({**TWO_MODULES, "a.rs": source}), ["a, b"])

    def test_comments_strings_and_tests_are_ignored(self) -> None:
        for source in [
            "// crate::b::B\n/// [`crate::b::B`]",
            "/* /* nested */ crate::b::B */",
            'const S: &str = "\\" crate::b::B";',
            'const S: &str = r#"" crate::b::B "#;',
            "#[cfg(test)] use crate::{b::B};",
            "#[cfg(all(unix, test))] mod tests { fn f() {} use crate::b::B; }",
            "#[cfg(test)] #[inline] pub fn f<T, U>(_: T) { crate::b::g() }",
            "use other::b::B; fn f(b: u8) { b.b() }",
        ]:
            with self.subTest(source):
                self.assertEqual(members({**TWO_MODULES, "a.rs": source}), [])

    def test_a_circle_cannot_hide_behind_the_parent(self) -> None:
        for parent, expected in [
            ("pub use b::B;", "a, b"),
            ("pub(crate) use self::b::{Other as B};", "a, b"),
            ("pub use b::*;", "a, b"),
            ("pub type B = b::B;", "a, b, lib.rs"),
            ("pub use b::Other; pub struct B(Other);", "a, b, lib.rs"),
            ("pub struct B(a::A);", "a, lib.rs"),
        ]:
            with self.subTest(parent):
                files = {**TWO_MODULES, "lib.rs": f"mod a; mod b; {parent}", "a.rs": "use crate::B;"}
                self.assertEqual(members(files), [expected])

    def test_a_parent_may_define_what_its_children_use_and_reexport_them(self) -> None:
        files = {"lib.rs": "mod a; pub use a::A; pub struct Error;", "a.rs": "pub(crate) struct A(crate::Error);"}
        self.assertEqual(members(files), [])

    def test_files_of_one_folder_may_form_a_circle_but_not_with_a_folder(self) -> None:
        files = {"lib.rs": "mod top;", "top/mod.rs": "mod a; mod b;", "top/a.rs": "use super::b::B;"}
        self.assertEqual(members({**files, "top/b.rs": "use super::a::A;"}), [])
        self.assertEqual(members({**files, "top/b/mod.rs": "use super::a::A;"}), ["a, b/"])
        self.assertEqual(members({**files, "top/b.rs": "mod c;", "top/b/c.rs": "use crate::top::a::A;"}), ["a, b/"])

    def test_a_folder_may_not_form_a_circle_with_its_parent(self) -> None:
        files = {"lib.rs": "mod top;", "top/mod.rs": "mod a; struct Top(a::A);"}
        self.assertEqual(members({**files, "top/a.rs": "use super::Top;"}), [])
        self.assertEqual(members({**files, "top/a/mod.rs": "use super::Top;"}), ["a/, mod.rs"])

    def test_a_path_attribute_is_followed(self) -> None:
        files = {**TWO_MODULES, "lib.rs": '#[path = "x/y.rs"] mod a; mod b;', "x/y.rs": "use crate::b::B;"}
        self.assertEqual(members(files), ["a, b"])


class Dependencies(unittest.TestCase):
    def test_a_rule_covers_a_family_and_needs_its_crate(self) -> None:
        rules = {"core": ["sqlx"], "renamed": []}
        found = layers.forbidden_dependencies(rules, {"core": {"serde", "sqlx", "sqlx-core", "sqlxish"}})
        expected = [
            "core: must not depend on sqlx",
            "core: must not depend on sqlx-core",
            "renamed: there is a rule for this crate, but no such crate",
        ]
        self.assertEqual([problem.partition(".")[0] for problem in found], expected)


if __name__ == "__main__":
    unittest.main()
