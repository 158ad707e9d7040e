"""Put a package on disk without losing anything, or compare it with what is there.

The new folder is made whole beside the old one, users' files included, and then takes its place.
"""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path

from hgcompile.compiler.build import Package
from hgcompile.compiler.header import fingerprint_of, is_untouched
from hgcompile.errors import UserError
from hgcompile.outputs import recover_folder, whole_folder

MAX_DIFF_LINES = 30  # For each file.
GENERATED_SUFFIXES = (".py", ".md", ".typed", ".c", ".h")


def write_package(package: Package, out_dir: str | Path, force: bool = False) -> Path:
    """Write `out_dir/<name>` and return it. Only `force` overwrites a file edited by hand."""
    folder = Path(out_dir) / package.name
    try:
        real = folder.resolve()
        recover_folder(real)
        found = _read_files(folder, package)
        changed = {name: text for name, text in package.files.items() if found.get(name) != text}
        edited = [name for name in changed if name in found and not is_untouched(name, found[name])]
        if edited and not force:
            raise UserError(*(_refusal(folder / name, found[name]) for name in edited))
        obsolete = _obsolete(found, package)
        if changed or obsolete:
            _replace_folder(real, changed, obsolete)
    except OSError as error:
        raise UserError(
            f"{folder}: cannot write the package: {error.strerror or error}; nothing was changed. "
            "Clear the cause, or choose another folder with -o"
        ) from None
    return folder


def check_package(package: Package, out_dir: str | Path) -> list[str]:
    """How the package on disk differs from this one: a message, with a diff, for each file."""
    folder = Path(out_dir) / package.name
    if not os.path.isdir(folder):
        return [f"{folder}: the package is missing; run `hgcompile build`"]
    try:
        found = _read_files(folder, package)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}; make it a readable file") from None
    differences = [
        f"{folder / name}: no longer needed; `hgcompile build` removes it"
        for name in _obsolete(found, package)
    ]
    for name, text in package.files.items():
        if name not in found:
            differences.append(f"{folder / name}: missing; run `hgcompile build`")
        elif found[name] != text:
            state = "stale; run `hgcompile build`"
            if not is_untouched(name, found[name]):
                state = "edited by hand; `hgcompile build --force` discards the edit"
            differences.append("\n".join([f"{folder / name}: {state}", *_diff(found[name], text)]))
    return differences


def edited_files(package: Package, out_dir: str | Path) -> list[Path]:
    """The source files of a copy of the package, from any release, that were changed by hand."""
    folder = Path(out_dir) / package.name
    try:
        found = _read_files(folder, package)
    except (OSError, UserError):
        return []
    ours = (name for name, text in found.items() if name in package.files or fingerprint_of(text))
    return [folder / n for n in ours if n.endswith(".py") and not is_untouched(n, found[n])]


def _read_files(folder: Path, package: Package) -> dict[str, str]:
    """The files that may be ours. Line ends are made `\\n`, as git may have changed them."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: a file has the package's name; move it, or choose another -o")
    names = {name for name in package.files if (folder / name).exists()}
    paths = (path for path in folder.rglob("*") if path.suffix in GENERATED_SUFFIXES)
    names.update(path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return {name: (folder / name).read_text("utf-8-sig", "replace") for name in sorted(names)}


def _obsolete(found: dict[str, str], package: Package) -> list[str]:
    unneeded = (name for name in found if name not in package.files)
    return [name for name in unneeded if is_untouched(name, found[name])]


def _refusal(path: Path, text: str) -> str:
    problem = "was edited by hand" if fingerprint_of(text) else "has no header from hgcompile"
    return (
        f"{path}: this file {problem}, so nothing was written; "
        "move your code to a file of its own, or overwrite it with --force"
    )


def _diff(old: str, new: str) -> Iterator[str]:
    """Headers differ whenever anything does, so they are shown only when nothing else differs."""
    before, after = old.split("\n"), new.split("\n")
    if fingerprint_of(old) and before[2:] != after[2:]:
        before[:2] = after[:2]
    lines = list(difflib.unified_diff(before, after, "on disk", "blueprint", lineterm="", n=1))
    yield from lines[:MAX_DIFF_LINES]
    if len(lines) > MAX_DIFF_LINES:
        yield f"... and {len(lines) - MAX_DIFF_LINES:,} more lines"


def _replace_folder(folder: Path, changed: dict[str, str], obsolete: list[str]) -> None:
    with whole_folder(folder) as new:
        for name, text in changed.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).unlink(missing_ok=True)  # It is a link to the old file.
            (new / name).write_text(text, "utf-8", newline="\n")
        for name in obsolete:
            (new / name).unlink()
            if not any((new / name).parent.iterdir()):
                (new / name).parent.rmdir()
