"""Following the import statements of Python files. Files are parsed, never imported."""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path

from dermcil.core.errors import UserError
from dermcil.core.files import hash_file


def parse_file(path: Path) -> ast.Module:
    """Return the syntax tree of the file `path`, or raise `UserError` if it is not valid Python."""
    try:
        return ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise UserError(f"{path} is not valid Python: {error}") from error


def find_imports(path: Path, tree: ast.Module, package: Path | None = None) -> Iterator[Path]:
    """Yield the imported files that lie in the working directory or in the module's own package.

    Args:
        path: The module's file.
        tree: Its syntax tree, or a part of it.
        package: Directory of dermcil, to follow imports into it too.
    """
    root = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
    roots = {path.relative_to(root).parts[0]: root, "dermcil": package and package.parent}
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                modules, level = [alias.name for alias in aliases], 0
            case ast.ImportFrom(module, aliases, level):
                modules = [f"{module or ''}.{alias.name}".lstrip(".") for alias in aliases]
            case _:
                continue
        for parts in (module.split(".") for module in modules):
            target = path.parents[level - 1] if level else roots.get(parts[0], Path.cwd())
            if target is None:
                continue
            for part in parts:
                target /= part
                files = (target / "__init__.py", target.with_suffix(".py"))
                # The root package only re-exports names, and holds the release number.
                yield from (file for file in files if file.is_file() and target != package)


def hash_local_sources(path: Path) -> str:
    """Return a SHA-256 of the bytes of the module `path` and its transitive local imports."""
    files = [path]
    for file in files:  # grows while it is iterated
        files += set(find_imports(file, parse_file(file))) - set(files)
    return hashlib.sha256("".join(sorted(map(hash_file, files))).encode()).hexdigest()
