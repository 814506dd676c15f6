"""Numba registers an `inline_method` by name for all named tuples, so it would shadow a field of that name."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_no_field_of_a_tuple_with_methods_shares_a_name_with_any_method():
    methods, fields = set(), {}
    for path in (path for directory in ("index", "trainer") for path in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                functions = (member for member in node.body if isinstance(member, ast.FunctionDef))
                class_methods = {
                    member.name for member in functions if "inline_method" in map(ast.unparse, member.decorator_list)
                }
                if class_methods:
                    methods |= class_methods
                    fields |= {member.target.id: node.name for member in node.body if isinstance(member, ast.AnnAssign)}
    assert "get_row_address" in methods
    assert {name: owner for name, owner in fields.items() if name in methods} == {}
