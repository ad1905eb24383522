import re
import tomllib
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path
from typing import get_args

import pytest
import typer

import truetune as tt
from truetune.cli.commands import app
from truetune.runs.examples import copy_example, example_names
from truetune.runs.setup import prepare
from truetune.runs.study import Study, StudySettings
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.venue import BarSettings
from truetune.venues.exchange.settings import ExchangeSettings
from truetune.venues.markets.settings import MarketSettings
from truetune.venues.options.settings import OptionSettings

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


def not_in_code(names, pages):
    """Those that no code on the pages spells out, inline or in a block."""
    code = " ".join(each for page in pages for each in re.findall(r"`+([^`]+)`+", page.read_text()))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def keys_of(settings):
    for name, field in settings.model_fields.items():
        yield name
        for table in (field.annotation, *get_args(field.annotation)):
            # One table of costs serves every venue, and each takes a part of it.
            if hasattr(table, "model_fields") and table is not tt.CostModel:
                yield from keys_of(table)


def options_of(command):
    yield from (
        each.opts[-1] for each in command.params if each.opts[-1].startswith("--") and not each.secondary_opts
    )
    for name, own in getattr(command, "commands", {}).items():
        yield from (name, *options_of(own))


@pytest.mark.parametrize(
    ("settings", "pages"),
    [
        (BarSettings, "study-file bar-data models"),
        (EraSettings, "eras"),
        (MarketSettings, "markets betting market-data closing-line bar-data"),
        (ExchangeSettings, "exchange"),
        (OptionSettings, "options bar-data"),
    ],
)
def test_a_venues_pages_name_every_key_of_its_study(settings, pages):
    assert not_in_code(keys_of(settings), [ROOT / f"docs/{page}.md" for page in pages.split()]) == []


def test_the_manual_names_every_cost_command_option_example_and_public_name():
    costs = tt.CostModel.model_fields.keys() - {"by_symbol"}
    assert not_in_code([*costs, *options_of(typer.main.get_command(app))], PAGES) == []
    assert not_in_code([*tt.__all__, *example_names()], [ROOT / "docs/api.md"]) == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
