import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import trio_tasks


def nodes_of_the_package(kind):
    for path in Path(trio_tasks.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_every_module_and_class_has_a_docstring():
    """ruff checks only the public ones, and most of the package is private."""
    nodes = list(nodes_of_the_package(ast.Module | ast.ClassDef))
    assert nodes
    assert [(path, getattr(node, "name", "")) for path, node in nodes if not ast.get_docstring(node)] == []


def test_no_two_classes_have_one_name():
    names = Counter(node.name for _, node in nodes_of_the_package(ast.ClassDef))
    assert names["Client"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_the_package_imports_no_test_runner():
    code = "import sys, trio_tasks.cli; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
