import threading

import numpy as np
import pytest

import truetune as tt
from truetune.core.cache import StageCache
from truetune.core.space import Space
from truetune.search.samplers.base import walk_grid


def every_point(specs, **options):
    space = Space.parse(specs, **options)
    points = dict.fromkeys(point for part in walk_grid(space, scattered=False) for point in part)
    assert [space.params(point) for point in points] == space.batch(np.array(list(points)))
    return [tuple(space.params(point).values()) for point in points]


def test_steps_are_exact():
    assert every_point({"x": (0.1, 0.3, 0.1)}) == [(0.1,), (0.2,), (0.3,)]
    assert every_point({"x": (0, 66.6666, 0.3333)})[-1] == (66.66,)
    assert [type(x) for (x,) in every_point({"x": (2, 9, 3)})] == [int] * 3
    assert every_point({"x": range(10, 31, 10)}) == [(10,), (20,), (30,)]


def test_a_switched_off_parameter_makes_no_new_point():
    specs = {"use": [False, True], "level": {"low": 1, "high": 3, "when": {"use": True}}}
    assert every_point(specs, defaults={"level": 2}) == [(False, 2), (True, 1), (True, 2), (True, 3)]
    assert Space.parse(specs | {"use": False}, {"level": 2}).fixed == {"use": False, "level": 2}


@pytest.mark.parametrize(
    "rule",
    [
        "a < b",
        "1 < a <= b - 1",
        "a == 1 or not b > 2",
        "abs(a - b) >= 2 and max(a, b) % 2 == 0",
        "a / b < 0.7",
        "min(a, 3, b) == 2 and max(1, 2, a, b) < 4",
        "(a > 1) + (b > 1) + (a > b) <= 1",
        "-(a > 2) < 0",
    ],
)
def test_constraints_agree_with_python(rule):
    pairs = [(a, b) for a in range(1, 5) for b in range(1, 5)]
    expected = [(a, b) for a, b in pairs if eval(rule, {"a": a, "b": b})]
    space = Space.parse({"a": (1, 4), "b": (1, 4)}, constraints=[rule])
    assert every_point({"a": (1, 4), "b": (1, 4)}, constraints=[rule]) == expected
    assert [(a, b) for a, b in pairs if space.allows((a - 1, b - 1))] == expected


def test_a_log_range_is_even_in_the_logarithm():
    for spec in (tt.Range(0.001, 10.0, log=True), tt.Range(1, 9999, log=True)):
        values = spec.values(spec.spread(np.linspace(0, 1, 1000, endpoint=False)))
        assert np.median(values) == pytest.approx(spec.low * 100, rel=0.03)


def test_whole_ends_are_continuous_when_the_default_is_fractional():
    assert Space.parse({"x": (0, 1)}, {"x": 0.5}).size is None
    assert Space.parse({"x": (0, 1)}, {"x": 0}).size == 2


@pytest.mark.parametrize(
    ("specs", "rules", "message"),
    [
        ({"x": (5, 1)}, [], r"space\.x: low \(5\) is above high"),
        ({"x": (1, 5, 0)}, [], "step must be above 0"),
        ({"x": {"low": 0, "high": 1, "log": True}}, [], "log range needs low above 0"),
        ({"x": {"low": 0, "hihg": 1}}, [], "did you mean 'high'"),
        ({"x": {"low": "1", "high": 2}}, [], "low must be a finite number"),
        ({"x": []}, [], "at least one value"),
        ({"x": {"low": 0, "high": 1, "when": {"y": 1}}}, [], "unknown parameter 'y'"),
        ({"fast": (1, 5)}, ["fsat < 3"], "did you mean 'fast'"),
        ({"x": (1, 5)}, ["x.real > 1"], "may use only"),
        ({"x": (1, 5)}, ["print(x)"], "may use only"),
        ({"x": (1, 5)}, ["x <"], "cannot read"),
    ],
)
def test_a_bad_space_is_named(specs, rules, message):
    with pytest.raises(tt.InputError, match=message):
        Space.parse(specs, constraints=rules)


def test_the_cache_stays_within_its_bound_and_computes_once():
    cache, calls, gate = StageCache(max_bytes=100_000), [], threading.Barrier(4)

    def ask():
        gate.wait()
        cache.get(
            "shared", lambda: calls.append(1) or np.sort(np.random.default_rng(0).random(500_000))[:5].copy()
        )

    threads = [threading.Thread(target=ask) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert calls == [1]
    for key in range(100):
        cache.get(key, np.zeros, 1000)
    assert 50_000 < sum(value.nbytes for value in cache.values()) <= 100_000


def test_the_cache_keeps_what_is_in_use():
    cache = StageCache(max_bytes=100_000)
    hot = cache.get("hot", np.zeros, 1000)
    for key in range(100):
        cache.get(key, np.zeros, 1000)
        assert cache.get("hot", np.zeros, 1000) is hot


def test_constraints_allow_for_rounding_and_take_none_as_false():
    tenths = {"a": (0.1, 0.3, 0.1), "b": (0.1, 0.3, 0.1)}
    assert every_point(tenths, constraints=["a + b == 0.3"]) == [(0.1, 0.2), (0.2, 0.1)]
    assert every_point(tenths, constraints=["0.3 < a + b < 0.5"]) == [(0.1, 0.3), (0.2, 0.2), (0.3, 0.1)]
    assert every_point({"stop": [None, 0, 0.1]}, constraints=["not stop"]) == [(None,), (0,)]
    with pytest.raises(tt.InputError, match="cannot pick a value"):
        every_point(tenths, constraints=["(a or 1) < b"])
