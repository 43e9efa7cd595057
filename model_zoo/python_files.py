"""Users' Python files: importing those that a suite names, and telling when they have changed."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

MODULE_PREFIX = "suite_file_"
OURS = ("adapters", "harness", "model_zoo", "reports", "suites")


def import_file(path: Path) -> ModuleType:
    """Run the file as it is now."""
    if not path.is_file():
        raise ValueError(f"{path} does not exist.")
    module = ModuleType(MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # Not through cached bytecode, which misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise ValueError(f"{path} does not import: {type(error).__name__}: {error}") from error
    except SystemExit as error:
        raise ValueError(
            f'{path} exits on import. Put its script under `if __name__ == "__main__":`.'
        ) from error
    return module


@contextmanager
def neighbours_importable(files: Iterable[Path]) -> Iterator[None]:
    """Inside, these files can import what lies beside them, and get it as it is on disk now."""
    files = [file for file in files if file.is_file()]
    folders, neighbours = [str(file.parent) for file in files], {str(n) for f in files for n in _sources(f)}

    def unload() -> dict[str, ModuleType]:
        names = [
            n
            for n, m in list(sys.modules.items())
            if getattr(m, "__dict__", {}).get("__file__") in neighbours
        ]
        return {name: sys.modules.pop(name) for name in names if name != "__main__"}

    earlier = unload()
    for neighbour in neighbours:
        with suppress(OSError):  # Python takes a file of the same size and date for the one it has compiled.
            Path(cache_from_source(neighbour)).unlink()
    sys.path.extend(folders)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        unload()
        sys.modules.update(earlier)
        for folder in folders:
            sys.path.remove(folder)


def source_digest(path: Path) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in _sources(path))).hexdigest()


def code_digest(path: Path) -> str:
    """The same, without comments and layout."""
    return hashlib.sha256(repr([ast.dump(_parsed(file)) for file in _sources(path)]).encode()).hexdigest()


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing it says what is wrong.
        return ast.Module([], [])


def _sources(path: Path) -> list[Path]:
    """The file, and all that it imports from its own folder or package, directly or not."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    own_package = path.relative_to(root).parts[0].removesuffix(".py")
    found = [path]
    for file in found:
        for parts in _imported(file, root):
            # Beside an installed package lie all the others.
            if parts and parts[0] not in OURS and (root.name != "site-packages" or parts[0] == own_package):
                found += [new for new in _files_of(parts, [root, path.parent]) if new not in found]
    return found


def _imported(file: Path, root: Path) -> Iterator[list[str]]:
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            yield from ([*package, *filter(None, (node.module or "").split(".")), a.name] for a in node.names)


def _files_of(parts: list[str], folders: list[Path]) -> Iterator[Path]:
    for folder in dict.fromkeys(folders):
        for depth in range(1, len(parts) + 1):
            stem = folder.joinpath(*parts[:depth])
            yield from (
                file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()
            )
