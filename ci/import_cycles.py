"""Fails if modules import each other in a circle: python ci/import_cycles.py PACKAGE...

Imports inside functions count, and so do `import_module("literal")` and the `__init__.py` of an
imported module's package. Imports under TYPE_CHECKING never run, so they do not.
"""

from __future__ import annotations

import ast
import graphlib
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp


def imported_by_string(package: str) -> Iterator[tuple[str, str]]:
    """The importer and the imported of each `import_module("literal")`, which grimp cannot see."""
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    root = Path(spec.origin).parent
    for path in root.rglob("*.py"):
        source = path.read_text()
        if "import_module" not in source:
            continue
        *folders, stem = path.relative_to(root.parent).with_suffix("").parts
        parent = ".".join(folders)
        importer = parent if stem == "__init__" else f"{parent}.{stem}"
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(attr="import_module"),
                    [ast.Constant(str(name)), *_],
                ):
                    yield importer, importlib.util.resolve_name(name, parent)


def _lineage(module: str) -> set[str]:
    return set(itertools.accumulate(module.split("."), "{}.{}".format))


def _run_by(importer: str, imported: set[str]) -> set[str]:
    """Importing a module runs the packages above it, unless the importer is in them too."""
    packages = set().union(*map(_lineage, imported)) - _lineage(importer)
    return (imported | packages) - {importer}


def cycles(packages: list[str]) -> Iterator[list[str]]:
    graph = grimp.build_graph(*packages, exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    for package in packages:
        for importer, imported in imported_by_string(package):
            imports.setdefault(importer, set()).add(imported)
    ordered = {name: sorted(_run_by(name, imports[name])) for name in sorted(imports)}
    while True:
        try:
            return graphlib.TopologicalSorter(ordered).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        yield cycle
        for importer, imported in itertools.pairwise(cycle):
            ordered[importer].remove(imported)


def main() -> int:
    found = list(cycles(sys.argv[1:]))
    for cycle in found:
        print("import cycle:", " -> ".join(cycle))
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
