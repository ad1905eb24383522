import cloudpickle
import pytest
from numba import float64

from truetune.core.errors import StrategyError
from truetune.core.user_jit import UserFunction


def compiled(user, attempts):
    def compile_it():
        attempts.append(user)
        return user.called_by("def call(price): return function(price) + 1", {}, float64(float64))

    return user.once("entry", compile_it, ". Use numbers")


def test_a_function_is_compiled_once_and_again_after_pickling():
    user, attempts = UserFunction(lambda price: 2 * price, "step"), []
    assert [compiled(user, attempts)(price) for price in (1.0, 2.0)] == [3.0, 5.0]
    sent = cloudpickle.loads(cloudpickle.dumps(user))
    assert compiled(sent, attempts)(3.0) == 7.0
    assert attempts == [user, sent]


def test_a_refusal_is_remembered_with_its_place_and_advice():
    user, attempts = UserFunction(lambda price: price.colour, "exit"), []
    for _ in range(2):
        with pytest.raises(
            StrategyError, match=r"cannot compile the exit.*colour.*test_user_jit.*Use numbers"
        ):
            compiled(user, attempts)
    assert len(attempts) == 1


RATINGS = {1: 2.0}


def reads_a_dict(price):
    return RATINGS[1]


def imports(price):
    import math

    return math.log(price)


def undefined(price):
    return price * margin  # noqa: F821


def adds_text(price):
    return price + "p"


def through_a_helper(price):
    return adds_text(price)


@pytest.mark.parametrize(
    ("function", "at_fault", "cause", "source"),
    [
        (reads_a_dict, reads_a_dict, "RATINGS is a dict", "return RATINGS[1]"),
        (imports, imports, "it imports; move that", "import math"),
        (undefined, undefined, "name 'margin' is not defined", "return price * margin"),
        (through_a_helper, adds_text, "`+` cannot be compiled for (float, str)", 'return price + "p"'),
    ],
)
def test_a_refusal_gives_the_cause_and_the_users_line(function, at_fault, cause, source):
    with pytest.raises(StrategyError) as raised:
        compiled(UserFunction(function, "step"), [])
    assert cause in str(raised.value)
    assert f'"test_user_jit.py", line {at_fault.__code__.co_firstlineno + 1}: `{source}' in str(raised.value)
