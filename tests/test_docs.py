import re
import tomllib
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

import pytest

from truetune.runs.examples import copy_example
from truetune.runs.setup import prepare
from truetune.runs.study import Study, StudySettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of Python, and what it prints where that follows. There, "..." stands for anything.
EXAMPLE = re.compile(r"^```python\n(.*?)^```(?:\n\n```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_and_print_the_output_that_is_shown(page, capsys):
    copy_example("bars", Path.cwd())
    scope = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text()):
        exec(compile(code, page.name, "exec"), scope)
        printed = capsys.readouterr().out
        if shown and not OutputChecker().check_output(shown, printed, ELLIPSIS | NORMALIZE_WHITESPACE):
            assert printed == shown
    assert len(scope) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_toml_examples_parse_and_links_lead_somewhere(page):
    assert all(tomllib.loads(block) for block in blocks(page, "toml"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_study_page_runs_and_names_every_shared_setting():
    page = ROOT / "docs/study-file.md"
    copy_example("bars", Path.cwd())
    assert prepare(Study.of(tomllib.loads(blocks(page, "toml")[0]), Path.cwd())).plan.trials == 2000
    for name, field in StudySettings.model_fields.items():
        keys = [f"`{name}.{key}`" for key in getattr(field.annotation, "model_fields", ())]
        assert (
            all(key in page.read_text() for key in keys)
            if keys
            else re.search(rf"`\[?{name}]?`", page.read_text())
        )


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
