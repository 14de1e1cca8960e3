"""`rl migrate`: find the files, rewrite each, and list what is left for a person."""

import argparse
import difflib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import libcst as cst

from rl.compat.migrate.documents import SUFFIXES, review_document
from rl.compat.migrate.review import review
from rl.compat.migrate.rewrite import rewrite
from rl.compat.migrate.source import Project

NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")
_KINDS = (".py", ".ipynb", *SUFFIXES)


def run(args: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A diff may hold any character.
        sys.stdout.reconfigure(errors="backslashreplace")
    if args.checkpoint:
        if args.paths or args.write:
            raise ValueError("--checkpoint OLD NEW takes no PATH and no --write. Migrate the code in a run of its own.")
        print("Reading an RLlib checkpoint unpickles it, which runs code from it. Convert only those you trust.")
        sys.stdout.flush()
        from rl.compat.migrate.conversion import convert

        print(f"Wrote {convert(*args.checkpoint)}")
        return 0
    if not args.paths:
        raise ValueError("Give the files or folders to migrate, as in `rl migrate --write .`, or --checkpoint OLD NEW.")
    return migrate([Path(path).expanduser() for path in args.paths], args.write)


def migrate(paths: Iterable[Path], write: bool) -> int:
    """The exit status is 1 if a file had to be left alone."""
    found = {file.resolve(): (file, _module_name(file, path)) for path in paths for file in _files(path)}
    scripts = {name: file for file, name in found.values() if file.suffix == ".py"}
    project = Project(frozenset(scripts), any(map(_runs_experiments, scripts.values())))
    notes, changed, failed = [], 0, 0
    for file, name in found.values():
        try:
            was_changed, own = _migrate_file(file, project, write)
        except (OSError, SyntaxError, UnicodeError, RecursionError, cst.ParserSyntaxError) as error:
            line = getattr(error, "editor_line", None) or getattr(error, "lineno", None) or 1
            was_changed, own = False, [(line, f"Left alone: {_reason(error)}")]
            failed += 1
        if name.partition(".")[0] == "rl" and was_changed:
            own.insert(0, (1, "Your own module `rl` hides this library. Rename it."))
        changed += was_changed
        notes += [f"{file}:{line}: {text}" for line, text in own]
    for note in notes:
        print(note)
    done = "Changed" if write else "With --write, this changes"
    print(f"{done} {changed} of {len(found)} files. Places that need a person: {len(notes)}.")
    return int(failed > 0)


def _migrate_file(file: Path, project: Project, write: bool) -> tuple[bool, list[tuple[int, str]]]:
    source = file.read_bytes()
    if file.suffix.lower() in SUFFIXES:
        return False, review_document(file.name, source, project.runs_experiments)
    if file.suffix == ".ipynb":
        advice = "Notebooks are not rewritten. Import these names from rl.compat."
        return False, [(number, advice) for number, line in enumerate(source.splitlines(), 1) if b"ray.rllib" in line]
    old = cst.parse_module(source)
    if not re.search(rb"\bray\b|\brl\b|\bgym(nasium)?\b", source):
        return False, review(old, project)  # It may hold a config.
    if old.bytes != source:  # LibCST loses a last lone carriage return.
        old = old.with_changes(has_trailing_newline=True)
    new = rewrite(old, project)
    changed = new.code != old.code
    if changed and old.bytes != source:
        raise SyntaxError("its layout would not survive a rewrite. Run a formatter over it first")
    if changed and write:
        _replace(file.resolve(), new.bytes)
    elif changed:
        _print_diff(file, old.code, new.code)
    return changed, review(new if write else old, project)


def _runs_experiments(script: Path) -> bool:
    with suppress(OSError):  # The file's own turn reports that.
        return b"run_experiments(" in script.read_bytes()
    return False


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise ValueError(f"There is no file or folder {path}. Nothing was changed.")
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if _holds_source(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(_KINDS))


def _holds_source(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (folder.name.startswith(".") or folder.name in NOT_SOURCE or is_environment)


def _module_name(file: Path, given: Path) -> str:
    """What the file is imported as: from the given folder, or from above the package that holds that."""
    root = Path(os.path.abspath(given if given.is_dir() else given.parent))
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    parts = Path(os.path.abspath(file)).relative_to(root).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _replace(file: Path, content: bytes) -> None:
    """A full disk or a kill leaves the old file whole."""
    if not os.access(file, os.W_OK):
        raise PermissionError("it is read-only")
    with tempfile.TemporaryDirectory(prefix=".migrating-", dir=file.parent) as scratch:
        new = Path(scratch, file.name)
        new.write_bytes(content)
        shutil.copymode(file, new)
        new.replace(file)


def _print_diff(file: Path, old: str, new: str) -> None:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for line in difflib.unified_diff(before, after, str(file), str(file)):
        print(line, end="" if line.endswith("\n") else "\n\\ No newline at end of file\n")


def _reason(error: Exception) -> str:
    if isinstance(error, cst.ParserSyntaxError):
        return f"it does not parse ({error.message:.100})."
    if isinstance(error, UnicodeError) or "encoding" in str(error):
        return f"Python cannot decode it ({error}). Save it as UTF-8, or declare its encoding."
    return f"{error}."
