"""One name means one thing, so that a search for a class finds it."""

import ast
from collections import defaultdict
from pathlib import Path

import emll_tvm

PACKAGE = Path(emll_tvm.__file__).parent


def test_no_two_classes_share_a_name():
    files_of = defaultdict(list)
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ClassDef):
                files_of[node.name].append(str(file.relative_to(PACKAGE)))
    assert "Pack" in files_of
    assert {name: files for name, files in files_of.items() if len(files) > 1} == {}
