import ast
from pathlib import Path

import stoker


def test_no_module_imports_a_private_name_of_another():
    """Ruff's rule for this passes over imports within one package."""
    private = [
        f"{path.name}: {name.name}"
        for path in Path(stoker.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.name.startswith("_") and not name.name.endswith("__")
    ]
    assert private == []
