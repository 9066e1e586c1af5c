"""Plug-ins: objects named by an entry point or as `module:Class`."""

import sys
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dermcil.core.errors import UserError


def list_plugins(group: str) -> list[str]:
    """List the installed entry points of a group, without importing them.

    Args:
        group: Entry point group, such as "dermcil.learners".

    Returns:
        The entry points' names, sorted.
    """
    return sorted(entry_points(group=group).names)


def find_plugin_source(name: str, group: str) -> Path:
    """Locate the module that defines a plug-in, without importing it or its parent packages.

    Args:
        name: Name of an entry point of `group`, or `module:Class`.
        group: Entry point group.

    Returns:
        The absolute path of the module's file.

    Raises:
        UserError: If `name` is malformed or its module does not exist.
    """
    module = _resolve_entry_point(name, group).module
    package, *submodules = module.split(".")
    spec = find_spec(package)
    for submodule in submodules:
        spec = spec and PathFinder.find_spec(submodule, list(spec.submodule_search_locations or ()))
    if not (spec and spec.has_location and spec.origin):
        raise UserError(
            f"Cannot find the module {module!r} of plug-in {name!r}. "
            f"Save it as {module.replace('.', '/')}.py in {Path.cwd()}, or install its package."
        )
    return Path(spec.origin).absolute()


def load_plugin(name: str, group: str) -> Any:
    """Import a plug-in.

    Args:
        name: Name of an entry point of `group`, or `module:Class`. The module is installed or
            lies in the working directory.
        group: Entry point group.

    Returns:
        The object that `name` refers to. The caller checks its type.

    Raises:
        UserError: If the module or the object does not exist, or importing the module fails.
    """
    source = find_plugin_source(name, group)
    try:
        return _resolve_entry_point(name, group).load()
    except Exception as error:
        raise UserError(
            f"Cannot load plug-in {name!r} from {source}: {type(error).__name__}: {error}"
        ) from error


def _resolve_entry_point(name: str, group: str) -> EntryPoint:
    """Return the entry point for `name`, and make the working directory importable."""
    if installed := entry_points(group=group, name=name):
        return installed[name]
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise UserError(
            f"A plug-in must be an entry point of {group} or module:Class, such as "
            f"my_module:MyClass (no path, no .py), got {name!r}."
        )
    # Last in the search order, so that a user's file cannot shadow a library.
    if (directory := str(Path.cwd())) not in sys.path:
        sys.path.append(directory)
    return EntryPoint(name, name, group)
