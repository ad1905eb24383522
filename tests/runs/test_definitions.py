"""A strategy is stored as its own definitions, and comes back from them alone."""

import json
import linecache
import shutil
import sys
from itertools import count
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import truetune as tt
from tests.making import walk
from truetune.runs.code import StudyFiles
from truetune.runs.definitions.capturing import capture
from truetune.runs.definitions.loading import Loader
from truetune.runs.definitions.running import forget_earlier_loads

# Each defines `f(x)`, which depends on the one 30 in it.
STYLES = {
    "a global set twice": "LEVEL = 1\nLEVEL += 30\ndef f(x): return x + LEVEL",
    "a default": "LEVEL = 30\ndef f(x, a=LEVEL, *, b=float('inf')): return x + min(a, b)\nLEVEL = 0",
    "lambdas on one line": "g, f, h = lambda x: x + 1, lambda x: (lambda: x + 30)(), lambda x: 2",
    "closures": """
        def adder(n):
            def add(x, depth=1): return add(x, 0) if depth else x + n
            return add
        STEPS = [adder(1), adder(30)]
        def f(x): return sum(step(x) for step in STEPS)
        """,
    "another name for a value": """
        FAST, SLOW = {"n": 1}, {"n": 2}
        USED = FAST if 30 % 2 else SLOW
        def f(x): return x + FAST["n"] + SLOW["n"] + USED["n"]
        """,
    "a shared cell": """
        def make():
            level = 0
            def arm():
                nonlocal level
                level = 30
            def f(x):
                arm()
                return x + level
            return f
        f = make()
        """,
    "decorators": """
        import functools
        def scaled(by):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(*args): return by * function(*args)
                return wrapper
            return decorate
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @scaled(30)
        def f(x): return x + fib(7)
        """,
    "annotations that do not resolve": """
        from __future__ import annotations
        def f(x: Missing) -> Missing:
            def inner(y: Missing = 30): return y
            return x + inner()
        """,
    "classes": """
        import abc, functools
        class Base(abc.ABC):
            scale, _field_count = 1, 1
            def __init__(self): self.__own = 2
            @abc.abstractmethod
            def level(self): ...
            def __call__(self, x): return x * self.__own + self.level() + self.slow + self.twice(self.one())
            @staticmethod
            def twice(x): return 2 * x
            @classmethod
            def one(cls): return cls.scale * cls._field_count
            @functools.cached_property
            def slow(self): return 3
        class Rule(Base):
            __slots__ = ("offset",)
            def __init__(self):
                super().__init__()
                self.offset, self.me = 4, self
            def level(self): return self.me.doubled
            @property
            def doubled(self): return 2 * self.offset
        Rule.scale = 30
        f = Rule()
        """,
    "data classes, enums and named tuples": """
        import collections, dataclasses, enum, typing
        class Side(enum.IntEnum):
            LONG = 1
            SHORT = -1
            def flipped(self): return Side(-self)
        class Band(typing.NamedTuple):
            low: int
            high: int = 9
            def width(self): return self.high - self.low
        Pair = collections.namedtuple("Pair", "a b")
        @dataclasses.dataclass(frozen=True, slots=True)
        class Config:
            band: Band
            level: int = 30
            sides: list = dataclasses.field(default_factory=lambda: [Side.SHORT])
            unit: typing.ClassVar[int] = 2
            def __post_init__(self): assert self.level
        CONFIG = Config(Band(2))
        def f(x):
            fresh = dataclasses.replace(Config(Band(1)), band=Band(3, 4))
            return x + fresh.level * Pair(1, 2).b + CONFIG.band.width() + CONFIG.sides[0].flipped() + fresh.unit
        """,
    "values of the standard library": """
        import collections, datetime, decimal, functools, operator, pathlib, re, types
        from os import environ
        NOTHING = object()
        ALL = types.SimpleNamespace(
            day=datetime.datetime(2020, 1, 30, tzinfo=datetime.UTC), tick=decimal.Decimal("0.5"), raw=b"ab",
            seen=collections.defaultdict(list, {(1, 2): [3]}), last=collections.deque([1, 2], 2), nan=float("nan"),
            names={"a", "b"}, file=pathlib.Path("a/b"), word=re.compile("a+"), add=functools.partial(operator.add, 1),
        )
        def f(x, mark=NOTHING):
            assert mark is NOTHING and ALL.seen[0] == [] and ALL.last.maxlen == 2 and ALL.nan != ALL.nan
            assert ALL.word.match("a") and ALL.names == {"a", "b"} and ALL.file.name == "b" and "PATH" in environ
            return ALL.add(x) + ALL.day.day + float(ALL.tick) + len(ALL.raw) + ALL.seen[1, 2][0]
        """,
    "arrays and tables": """
        import numpy as np, pandas as pd, scipy.special
        from numpy import mean
        from scipy.special import expit
        DAYS = pd.date_range("2020-01-01", periods=2, tz="Europe/London", unit="s")
        TABLE = pd.DataFrame({("a", 1): [1, 30], ("b", 2): ["x", "y"]}, DAYS)
        WEIGHTS, SCALE, ODD = np.arange(3, dtype="f4"), np.float32(0.1), np.array([1, "a"], object)
        SERIES, START = pd.Series([2.0], ["k"], name=5), pd.Timestamp("2020-01-02", tz="Europe/London")
        def f(x):
            assert TABLE.index.equals(DAYS) and SERIES.name == 5 and ODD[1] == "a"
            return x + TABLE["a"][1][START] + mean(WEIGHTS) * SCALE + SERIES["k"] + expit(scipy.special.erf(1))
        """,
    "a name in a query, and one looked up": """
        import pandas as pd
        LEVEL = 30
        def slow(x): return len(pd.DataFrame({"a": range(99)}).query("a < @LEVEL"))
        def f(x, kind="slow"): return globals()[kind](x)
        """,
    "a fitted estimator": """
        from sklearn.base import BaseEstimator
        from sklearn.tree import DecisionTreeRegressor
        class Own(BaseEstimator):
            def __init__(self, inner=None): self.inner = inner
            def fit(self, X, y):
                self.tree_ = self.inner.fit(X, y)
                return self
        MODEL = Own(DecisionTreeRegressor(random_state=0)).fit([[0], [1]], [0, 30])
        def f(x): return MODEL.tree_.predict([[x]])[0]
        """,
    "numba": """
        import numba
        LEVEL = 30
        @numba.njit(fastmath=True)
        def add(x): return x + LEVEL
        def f(x): return add(x)
        """,
}
# These cannot be stored as values, so a file's statements for them are.
MADE = {
    "a lock": "import threading\nSTATE = {'lock': threading.Lock(), 'level': 30}\ndef f(x): return STATE['level']",
    "a library's decorator": """
        import numpy as np
        LEVEL = 30
        def add(x): return x + LEVEL
        @np.errstate(all="ignore")
        def f(x): return add(x)
        """,
    "a class that is also read by itself": """
        import threading
        class Guarded:
            def __init__(self): self.lock, self.level = threading.Lock(), 30
        ONE = Guarded()
        def f(x): return x + isinstance(ONE, Guarded) * ONE.level
        """,
    "pydantic": """
        import pydantic
        class Config(pydantic.BaseModel):
            level: int = 30
        CONFIG = Config()
        def f(x): return x + CONFIG.level
        """,
}
_cells = count()


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget_earlier_loads()


def cell(text, scope=None):
    """Runs `text` as Jupyter does, which keeps it in `linecache` only."""
    text, name = dedent(text), f"/tmp/ipykernel_1/{next(_cells)}.py"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope = {"__name__": "__main__"} if scope is None else scope
    exec(compile(text, name, "exec", dont_inherit=True), scope)
    return scope


def in_a_file(text):
    Path("rule.py").write_text(dedent(text))
    files = StudyFiles(Path.cwd())
    return files.code("rule.py:f"), files.definitions({("strategy",): files.used[0]})


def in_a_cell(text):
    function = cell(text)["f"]
    return function, capture([function], {}, {("strategy",): function})


def rebuilt(definitions):
    definitions.write_arrays(Path.cwd())
    content = json.loads(json.dumps(definitions.content, allow_nan=False))
    return Loader(content, Path.cwd(), str).load(content["given"][0][1], "strategy")


@pytest.mark.parametrize(
    ("define", "style"),
    [*((in_a_file, style) for style in STYLES | MADE), *((in_a_cell, style) for style in STYLES)],
)
def test_code_comes_back_and_its_digest_follows_its_values_alone(define, style):
    text = dedent((STYLES | MADE)[style])
    edited = define(text.replace("30", "29"))[1]
    assert define(f'"""A docstring."""\n# A remark.\n{text}\nUNRELATED_value = 1')[1].digests == (
        digests := define(text)[1].digests
    )
    assert edited.digests != digests
    original, definitions = define(text)
    Path("rule.py").unlink(missing_ok=True)
    again = rebuilt(definitions)
    assert capture([again], {}, {}).digests.items() <= digests.items()
    assert again(1) == original(1)


def test_the_users_modules_are_stored_however_they_are_imported():
    Path("pack").mkdir()
    Path("pack/__init__.py").write_text("")
    Path("pack/levels.py").write_text(
        "LOW = 30\nUNREAD = 1\ndef late():\n    from . import more\n    return more.N"
    )
    Path("pack/more.py").write_text("N = 400")
    Path("helper.py").write_text(
        "import pack.levels\nwith open('ran', 'a') as log: log.write('x')\ndef one(): return 1"
    )
    text = """
        import helper
        def f(x):
            import pack.levels
            from pack.levels import late as later
            return getattr(helper, "one")() + pack.levels.LOW + later()
        """
    before = in_a_file(text)[1].digests
    Path("pack/more.py").write_text("N = 500")
    definitions = in_a_file(text)[1]
    assert [label for label, own in definitions.digests.items() if before[label] != own] == ["more.py:N"]
    forget_earlier_loads()
    shutil.rmtree("pack")
    assert (rebuilt(definitions)(0), Path("ran").read_text()) == (531, "xx")


QUICK = {"audit": False, "workers": 1, "out": "run"}
COUNTING = """
    import truetune as tt
    CONFIG, CALLS, SEEN, CACHE = {"level": 30, "calls": 0}, 0, [], {}
    @tt.strategy(period=(2, 20))
    def rule(bars, period=5):
        global CALLS
        CONFIG["calls"] += 1
        CALLS += 1
        SEEN.append(period)
        CACHE[period] = bars.rsi(period)
        return CACHE[period] < CONFIG["level"]
    """


def test_what_a_run_changes_is_no_edit_but_a_setting_beside_it_is():
    notebook = cell(COUNTING)
    for trials in (3, 5):
        tt.tune(notebook["rule"], walk(), trials=trials, **QUICK)
        tt.backtest(notebook["rule"], walk(), search_only=True)
    tt.tune(cell(COUNTING)["rule"], walk(), trials=6, **QUICK)  # as after a restart
    notebook["CONFIG"]["level"] = 70
    with pytest.raises(tt.RunError, match=r"Changed code: CONFIG\."):
        tt.tune(notebook["rule"], walk(), trials=6, **QUICK)
    assert tt.reproduce("run").reproduced


def test_what_a_run_left_behind_is_stored_for_other_code_that_reads_it():
    notebook = cell("""
        CONFIG = {"level": 30}
        def try_out(level):
            CONFIG["level"] = level
            return level
        def rule(bars): return bars.rsi(5) < CONFIG["level"]
        """)
    tt.tune(notebook["try_out"], space={"level": [50, 60]}, workers=1)
    tt.backtest(notebook["rule"], walk(), out="run")
    assert notebook["CONFIG"]["level"] != 30 and tt.reproduce("run").reproduced


def test_a_timed_cell_is_found_in_the_notebooks_history():
    text = "def rule(bars):\n    return bars.rsi(5) < 30\n"
    notebook = {"__name__": "__main__", "_ih": [f"get_ipython().run_cell_magic('time', '', {text!r})"]}
    exec(compile(text, "<timed exec>", "exec"), notebook)
    tt.backtest(notebook["rule"], walk(), out="run")
    assert tt.reproduce("run").reproduced


def test_all_the_code_that_a_notebook_hands_over_is_stored(command):
    notebook = cell("""
        import numpy as np
        import pandas as pd
        from sklearn.linear_model import Ridge
        features = [lambda bars: bars.returns(1), {"use": lambda bars: bars.returns(5), "name": "week"}]
        class Own:
            def fit(self, X, y): self.ridge = Ridge().fit(np.nan_to_num(X), y)
            def predict(self, X): return self.ridge.predict(np.nan_to_num(X))
        def goal(performance): return performance.equity[-1]
        """)
    learn = {"features": notebook["features"], "train": 100, "refit": 200}
    tt.tune(notebook["Own"], walk(400), learn=learn, objective=notebook["goal"], trials=2, **QUICK)
    record = json.loads(Path("run/record.json").read_text())
    record |= {"verdict": "GO", "reasons": [], "evidence": {"deflated_by_luck": 0.9}}
    Path("run/record.json").write_text(json.dumps(record))
    assert np.isfinite(tt.promote("run").predict(walk(420)).score.iloc[-1])
    assert command("reproduce", "run").stdout.startswith("REPRODUCED")


def test_functions_among_the_choices_are_code():
    text = (
        "import numpy as np\ndef rule(bars, above): return above(bars.returns(1))\nup = lambda x: x > 0.001"
    )
    notebook, edited = cell(text), cell(text.replace("0.001", "0.002"))
    tt.tune(notebook["rule"], walk(), space={"above": [notebook["up"], np.isfinite]}, **QUICK)
    assert tt.reproduce("run", search=True, workers=1).reproduced
    with pytest.raises(tt.RunError, match="Changed code: <lambda>"):
        tt.tune(edited["rule"], walk(), space={"above": [edited["up"], np.isfinite]}, **QUICK)


def test_a_stored_signal_is_not_traded_past_its_end_but_a_features_file_may_grow():
    prices = walk(420)
    mood = prices.close.pct_change().rename("mood").rename_axis("date")
    notebook = cell("def rule(bars): return MOOD.reindex(bars.time).ffill() > 0", {"MOOD": mood[:400]})
    tt.tune(notebook["rule"], prices[:400], space={"stop_loss": [0.1, 0.2]}, **QUICK)
    with pytest.raises(tt.Refused, match=rf"table \(mood\) that ends on {mood.index[399].date()}"):
        tt.record_trades("run", prices, max_age="none")
    with pytest.raises(tt.InputError, match="cannot be graded on the new dates"):
        tt.tune("sma_cross", prices, from_run="run")

    mood[:400].to_csv("mood.csv")
    learn = {"features": [{"file": "mood.csv", "column": "mood"}], "train": 100, "refit": 200}
    tt.tune("linear", prices[:400], learn=learn, trials=1, **QUICK | {"out": "model"})
    mood.to_csv("mood.csv")
    assert tt.record_trades("model", prices, max_age="none").as_of == str(prices.index[-1].date())


def test_what_cannot_be_stored_is_named_and_may_be_passed():
    text = "import threading\nLOCK, LOW = threading.Lock(), 30\ndef rule(bars):\n  with LOCK: return bars.rsi(5) < LOW"
    tt.backtest(cell(text)["rule"], walk(), out="run")
    with pytest.raises(tt.InputError, match=r"LOCK is or holds a lock.*strategy=\.\.\."):
        tt.reproduce("run")
    assert tt.reproduce("run", strategy=cell(text)["rule"]).reproduced
    assert tt.reproduce("run", strategy=cell(text.replace("30", "31"))["rule"]).code == ["LOW"]


def test_a_file_that_was_edited_after_it_was_imported_is_not_taken_for_the_code():
    Path("stale.py").write_text("def rule(bars):\n    return bars.rsi(7) < 31\n")
    scope = {"__file__": str(Path("stale.py").resolve())}
    exec(compile(Path("stale.py").read_text(), scope["__file__"], "exec"), scope)
    Path("stale.py").write_text("def rule(bars):\n    return bars.rsi(7) > 31\n")
    tt.backtest(scope["rule"], walk(), out="run")
    assert tt.reproduce("run").code == ["stale.py:rule"]


SCRIPT = """
    import shutil
    import truetune as tt
    shutil.rmtree("precious")
    LEVELS = {}
    def set_up():
        LEVELS["low"] = 20
    set_up()
    for step in (4, 6):
        LEVELS["low"] += step
    with open("prices.csv", "w") as f:
        f.write(str(LEVELS))
    with open(__file__) as f:
        LEVELS["text"] = f.read()
    tt.tune("sma_cross", "prices.csv")
    def second(bars):
        return bars.rsi(5) < LEVELS["low"]
    tt.tune(second, "prices.csv")
    LEVELS["low"] = 99
    """


def test_a_script_that_a_study_names_gives_only_its_definitions():
    Path("precious").mkdir()
    Path("script.py").write_text(dedent(SCRIPT))
    literal = tt.backtest(lambda bars: bars.rsi(5) < 30, walk())
    assert tt.backtest("script.py:second", walk()).metrics == literal.metrics
    Path("script.py").write_text(
        dedent(SCRIPT).replace("    LEVELS[", "    shutil.rmtree('precious'); LEVELS[", 1)
    )
    with pytest.raises(tt.StrategyError, match=r"line 7, would call shutil\.rmtree"):
        tt.backtest("script.py:second", walk())
    assert Path("precious").exists()
