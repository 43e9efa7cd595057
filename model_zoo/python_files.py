"""Users' Python files: importing those that a suite names, and telling when they have changed."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

MODULE_PREFIX = "suite_file_"
NOT_THEIRS = ("adapters", "harness", "model_zoo", "reports", "suites", "__main__", "__mp_main__")


def import_file(path: Path) -> ModuleType:
    """Run the file as it is now; it may import its neighbours. `__digest__` is its `source_digest`."""
    if not path.is_file():
        raise ValueError(f"{path} does not exist.")
    module = ModuleType(MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12])
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    try:
        # Not through cached bytecode, which misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        vars(module)["__digest__"] = source_digest(path)
    except Exception as error:
        raise ValueError(f"{path} does not import: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
        for name in _neighbours(path).keys() - before:
            del sys.modules[name]
    return module


def source_digest(path: Path) -> str:
    """A hash of the file, and of the imported modules that lie beside it."""
    files = [path, *sorted(set(_neighbours(path).values()) - {path})]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _neighbours(path: Path) -> dict[str, Path]:
    folder = path.parent
    found: dict[str, Path] = {}
    in_package = (folder / "__init__.py").is_file()
    if folder.name == "site-packages":
        return found
    for name, module in list(sys.modules.items()):
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if isinstance(file, str) and file.startswith(str(folder)) and top not in NOT_THEIRS:
            home = folder if in_package else folder / top
            if Path(file).is_relative_to(home) or Path(file) == folder / f"{top}.py":
                found[name] = Path(file)
    return {
        name: file for name, file in found.items() if file.is_file() and not name.startswith(MODULE_PREFIX)
    }
