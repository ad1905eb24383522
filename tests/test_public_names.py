import doctest
import inspect
import os
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import truetune as tt
from truetune import testing, venue
from truetune.runs.examples import copy_example
from truetune.runs.study import StudySettings
from truetune.runs.venues import VENUES, venue_class
from truetune.search.plan import SearchSettings

ROOT = Path(__file__).parents[1]
PUBLIC = {name: getattr(tt, name) for name in tt.__all__}
MAIN = [
    "tune",
    "backtest",
    "reproduce",
    "check_data",
    "check_leaks",
    "strategy",
    "promote",
    "record_trades",
    "settle",
    "verify",
    "combine",
]


def test_every_public_name_has_a_docstring_of_its_own():
    parts = {name: value for name, value in vars(venue).items() if not name.startswith("_")}
    names = PUBLIC | parts | {name: getattr(testing, name) for name in testing.__all__}
    # A data class with none is given its signature.
    assert [name for name, each in names.items() if (each.__doc__ or f"{name}(").startswith(f"{name}(")] == []


@pytest.mark.parametrize("name", MAIN)
def test_a_main_function_tells_its_arguments_and_its_example_runs(name):
    text = inspect.getdoc(PUBLIC[name])
    arguments = text.partition("Args:")[2].partition("Returns:")[0]
    assert [each for each in inspect.signature(PUBLIC[name]).parameters if f"{each}: " not in arguments] == []
    assert "Returns:" in text
    copy_example("bars", Path.cwd())
    example = doctest.DocTestParser().get_doctest(text, {"tt": tt, "__name__": "__main__"}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_types_that_users_are_handed_are_exported():
    def classes(hint):
        return {hint} if isinstance(hint, type) else set().union(*map(classes, typing.get_args(hint)))

    functions = [each for each in PUBLIC.values() if inspect.isfunction(each)]
    hints = [each.__annotations__.get("return") for each in functions]
    hints += [
        typing.get_type_hints(tt.Result)[name] for name in ("audit", "evidence", "walk_forward", "spent")
    ]
    ours = {each for hint in hints for each in classes(hint) if each.__module__.startswith("truetune")}
    assert len(ours) > 12 and ours <= {each for each in PUBLIC.values() if isinstance(each, type)}


def test_the_typed_keywords_are_the_keys_of_a_study():
    keys = {*StudySettings.model_fields, *SearchSettings.model_fields}
    keys.update(*(venue_class(name).keys for name in VENUES))
    assert tt.StudyKeys.__optional_keys__ == keys - {"strategy", "data", "audit"} | {"folder"}


def test_a_type_checker_catches_a_misspelt_keyword_and_a_wrong_value():
    pytest.importorskip("mypy")
    lines = [
        "import truetune as tt",
        'tt.tune("sma_cross", "a.csv", trials=5, costs="free", holdout=0.3).verdict',
        'tt.tune("sma_cross", "a.csv", trails=5)',
        'tt.backtest("sma_cross", "a.csv", seed="one")',
    ]
    # Reading the libraries' types would take most of the time, and they play no part.
    line = [sys.executable, "-m", "mypy", "--config-file=", "--no-site-packages", "--follow-imports=silent"]
    Path("use.py").write_text("\n".join(lines))
    environment = os.environ | {"MYPYPATH": str(ROOT / "src")}
    told = subprocess.run([*line, "use.py"], capture_output=True, text=True, env=environment).stdout
    errors = [each for each in told.splitlines() if ": error:" in each]
    assert [each.split(":")[1] for each in errors] == ["3", "4"], told
    assert 'did you mean "trials"' in errors[0]
