"""The manual, a short piece at a time."""

import re
from pathlib import Path

from truetune.core.errors import InputError, unknown

_PACKAGE = Path(__file__).parents[2]
_WHOLE = 6000  # characters, up to which a page is given in one piece
_CODE_OR_HEADING = re.compile(r"^```.*?^```|^#{2,3} ([^\n]*)", re.MULTILINE | re.DOTALL)


def _pages() -> dict[str, Path]:
    """A wheel holds them as `manual`. In a clone they are `docs`."""
    folder = _PACKAGE / "manual" if (_PACKAGE / "manual").is_dir() else _PACKAGE.parents[1] / "docs"
    return {path.stem: path for path in sorted(folder.glob("*.md"))}


def read_manual(page: str | None, section: str | None) -> str:
    pages = _pages()
    if not page:
        titles = {name: path.read_text(encoding="utf-8").partition("\n")[0] for name, path in pages.items()}
        return "\n".join(f"{name}: {title.lstrip('# ')}" for name, title in titles.items())
    page, _, anchor = page.lower().partition("#")  # as the manual's own links spell it
    if (name := page.removeprefix("docs/").removesuffix(".md")) not in pages:
        raise InputError(unknown("page", page, pages))
    text = pages[name].read_text(encoding="utf-8")
    starts = {found[1]: found.start() for found in _CODE_OR_HEADING.finditer(text) if found[1]}
    sections = dict(
        zip(starts, zip(starts.values(), [*starts.values(), len(text)][1:], strict=True), strict=True)
    )
    if wanted := section or anchor:
        for title, (start, stop) in sections.items():
            if _key(title) == _key(wanted):
                return text[start:stop].strip()
        raise InputError(unknown("section", wanted, sections))
    if len(text) <= _WHOLE or not sections:
        return text
    # A page starts with its example, which may stand under the first heading.
    first, first_end = next(iter(sections.values()))
    return (
        f"{text[: first if '```' in text[:first] else first_end].strip()}\n\nSections: {'; '.join(sections)}"
    )


def _key(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.lower())
