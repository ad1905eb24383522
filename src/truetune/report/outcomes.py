"""How each check came out, in words."""

from truetune.audit.verdict import Check, Verdict

# A check's name says what passing means, so beside a cross it would read as its opposite.
_OUTCOMES = {
    "no leak": ("No leak found", "Uses the future"),
    "not luck": ("Beyond luck", "Could be luck"),
    "profit": ("Profitable over all dates", "No profit to count on"),
    "timing pays": ("Ahead of its twin", "Not ahead of its twin"),
    "still there": ("Smaller, but still there", "The edge has faded"),
    "enough trades": ("Enough trades", "Too few trades"),
    "enough losses": ("Enough losses to judge", "Too few losses to judge"),
    "beats the close": ("Beats the closing line", "Does not beat the closing line"),
    "survives a wrong close": ("Survives a misjudged close", "Needs the exact close"),
    "beats the price error": ("Beyond the error in its prices", "Within the error in its prices"),
    "real prices": ("Real prices", "Prices are not real"),
    "costs are paid": ("Costs are paid", "Costs are not paid"),
    "prices could be had": ("Its prices could be had", "Its prices could not be had"),
    "real trading": ("Real trading, on your word", "Not real trading"),
    "covers costs": ("Covers its costs", "Does not cover its costs"),
    "whole record": ("A whole record", "Not a whole record"),
    "believable": ("Believable", "Too good to believe"),
    "hold-out": ("Hold-out opened", "Hold-out still sealed"),
    "a winner": ("A trial qualified", "No trial qualified"),
}
# These mean nothing once the figures cannot be trusted.
_OF_THE_FIGURES = (
    *("not luck", "profit", "timing pays", "beats the close", "covers costs", "beats the price error"),
    *("survives a wrong close", "still there", "enough trades", "enough losses", "hold-out"),
)
# Where the check's own detail would only repeat the figures that follow.
_FAULTS = {
    "profit": "Over all the dates, and allowing for the search, it shows no profit.",
    "timing pays": "It does no better than its twin, which takes no skill.",
}


def outcome(check: Check, verdict: Verdict) -> str:
    if check.name == "not luck" and verdict.p_value is None:
        return "Not tested against luck"
    passed, failed = _OUTCOMES.get(check.name, (check.name.capitalize(), f"Not met: {check.name}"))
    return passed if check.passed else failed


def faults(verdict: Verdict) -> list[str]:
    """What failed, but for luck, which is told in figures."""
    failed = [check for check in verdict.checks if not check.passed and check.name != "not luck"]
    failed.sort(key=lambda check: check.name == "real trading")  # it is true of any backtest, so it goes last
    return [_FAULTS.get(check.name, check.detail) for check in failed]


def causes_of_distrust(verdict: Verdict) -> list[str]:
    failed = [check for check in verdict.checks if not check.passed]
    return [check.detail for check in [each for each in failed if each.name not in _OF_THE_FIGURES] or failed]
