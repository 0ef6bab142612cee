import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import trio_tasks


def test_no_two_classes_have_one_name():
    trees = [ast.parse(path.read_text()) for path in Path(trio_tasks.__file__).parent.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert names["Client"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_the_package_imports_no_test_runner():
    code = "import sys, trio_tasks.cli; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
