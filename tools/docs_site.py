"""MkDocs hooks. They add the API reference, and a page for each file outside docs/ that the manual links to."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:)(?P<target>[^)#\s]+)", re.DOTALL | re.MULTILINE)


def on_files(files, config):
    pages = {f"api/{module}.md": _api_page(module, names) for module, names in _public_names().items()}
    waiting = [target for page in DOCS.glob("*.md") for target in _targets(page.read_text(encoding="utf-8"), DOCS)]
    while waiting:
        if not (path := waiting.pop()).is_relative_to(DOCS) and path.exists() and _address(path) not in pages:
            text, folder = _page_of(path), path if path.is_dir() else path.parent
            pages[_address(path)] = _relinked(text, folder, _address(path))
            waiting += _targets(text, folder)
    for address, text in pages.items():
        files.append(File.generated(config, address, content=text, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown
    markdown = _relinked(markdown, DOCS, page.file.src_uri)
    if page.file.src_uri == "api.md":
        markdown += "\n\n" + "".join(f"- [`{module}`](api/{module}.md)\n" for module in _public_names())
    return markdown


def _public_names() -> dict[str, dict[str, list[str]]]:
    """By module, its classes and functions with their members. A second name for one of them is left out."""
    modules = {}
    pinned = (ROOT / "tests/public_api.txt").read_text(encoding="utf-8")
    for module, lines in re.findall(r"^\[(rl[\w.]*)\]\n(.*?)\n\n", pinned, re.DOTALL | re.MULTILINE):
        names = re.findall(r"^(?:class )?(\w+)(?:\(|$)", lines, re.MULTILINE)
        if names and module != "rl.compat":
            modules[module] = {name: re.findall(rf"^    {name}\.(\w+)", lines, re.MULTILINE) for name in names}
    return modules


def _api_page(module: str, names: dict[str, list[str]]) -> str:
    entries = (
        f"::: {module}.{name}\n    options: {{members: {members}, inherited_members: {members}}}\n"
        for name, members in sorted(names.items(), key=lambda item: item[0].lower())
    )
    return "\n".join([f"# `{module}`\n", *entries])


def _page_of(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        return title + "".join(f"- [`{own.name}`]({own.name})\n" for own in sorted(path.iterdir()) if own.is_file())
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}``````\n{text}``````\n"


def _address(path: Path) -> str:
    """Where a file of the repository is in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"source/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def _targets(text: str, folder: Path) -> list[Path]:
    return [(folder / found["target"]).resolve() for found in CODE_OR_LINK.finditer(text) if found["target"]]


def _relinked(text: str, folder: Path, address: str) -> str:
    """The text of a file in `folder`, for the page at `address`."""

    def relink(found: re.Match[str]) -> str:
        if not found["target"]:
            return found[0]
        target = _address((folder / found["target"]).resolve())
        return "](" + Path(os.path.relpath(target, Path(address).parent)).as_posix()

    return CODE_OR_LINK.sub(relink, text)
