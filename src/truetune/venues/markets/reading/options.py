"""Which column plays which role, and how a study says what its data cannot say for itself."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from truetune.core.clock import DAY, MINUTE, parse_duration
from truetune.core.errors import DataError
from truetune.core.settings import Settings, Words
from truetune.io.tables import Column, Spelling, TextTable, holds_clocks, holds_dates, name_key
from truetune.io.tables.table import column_roles
from truetune.venues.markets.margin import Margin

# Name keys for each role, the likeliest first.
ROLES = {
    role: tuple(keys.split())
    for role, keys in {
        "market": "eventticker marketid winmarketid market event eventid eventslug conditionid slug question",
        "bin": "outcomelabel bin label runnername selectionid selection runner selectionname ticker marketticker",
        "time": "decisiondate decisiontime time timestamp datetime date eventdate localmeetingdate",
        "price": "marketprice price yesprice probability odds decimalodds americanodds moneyline fractionalodds",
        "ask": "ask yesask bestask askprice back backodds bestback bestbackkickoff bestbackfirstbounce "
        "bestavailbackatscheduledoff",
        "bid": "bid yesbid bestbid bidprice lay layodds bestlay bestlaykickoff bestlayfirstbounce "
        "bestavaillayatscheduledoff",
        "ask_size": "asksize yesasksize backsize",
        "bid_size": "bidsize yesbidsize laysize",
        "fee_rate": "feerate",
        "winner": "winninglabel winner winningoutcome winningbin",
        "won": "won runnerstatus winresult iswinner payout result resolution outcome",
        "status": "runnerstatus selectionstatus nonrunner isnonrunner scratched isscratched withdrawn status",
        "reduction": "reductionfactor adjustmentfactor",
        "close": "closetime closedate enddate endtime",
        "settled": "settled settledat settletime settledate settleddate settledtime settlementtime settlementdate "
        "settlement resolvedat resolutiondate resolutiontime",
        "group": "eventid eventslug event",
        "closing": "closing closingodds closingprice closeodds closingdecimalodds closingmoneyline "
        "winbsp bsp betfairsp startingprice sp",
        "line": "line handicap asianhandicap spread totalline total",
        "places": "places numberofwinners placespaid",
        "league": "league competition division div track course venue",
        "home": "hometeam home",
        "away": "awayteam away",
        "home_goals": "homegoals homescore homepoints fthg",
        "away_goals": "awaygoals awayscore awaypoints ftag",
        "contract_id": "contractid ticker marketticker tokenid selectionid conditionid",
    }.items()
}
# Tables that have both of a race's markets name the place market's columns so, and the others are the win market's.
_PLACE_ROLES = {
    "market": ("placemarketid", *ROLES["market"]),
    "won": ("placeresult", "placed", *(key for key in ROLES["won"] if key != "winresult")),
    "price": ("placeodds", "placeprice", "placebsp", *ROLES["price"]),
    "closing": ("placebsp", *(key for key in ROLES["closing"] if key.startswith("clos"))),
}
GOALS = ("home_goals", "away_goals")
DETAILS = ("league", "home", "away")
SYNONYMS = {"back": "ask", "lay": "bid", "odds": "price", "date": "time"}
KNOWN = frozenset(key for keys in (*ROLES.values(), *_PLACE_ROLES.values()) for key in keys)
PRICES = ("price", "ask", "bid")
_NEEDED = {
    "market": (("market",), "says which market a row belongs to"),
    "time": (("time",), "gives the time of each quote"),
    "price": (PRICES, "gives a price"),
    "won": (("won", "winner"), "gives the result"),
}
_NEEDED_FOR_LINES = {
    "line": (("line",), "gives the total or the handicap"),
    "bin": (("bin",), "says which side of the line a row is"),
}
_KNOWN_ROLES = column_roles([*ROLES, *SYNONYMS], "price")
_SPELLINGS = {
    "decimal": "odds",
    "moneyline": "american",
    **dict.fromkeys(("result", "1x2", "matchodds"), "win"),
    **dict.fromkeys(("total", "overunder"), "totals"),
    **dict.fromkeys(("asianhandicap", "ah", "spread"), "handicap"),
}
Unit = Literal["probability", "cents", "odds"]


def has_roles(keys: set[str]) -> bool:
    """Whether these name keys are plainly a panel's: they have a market or odds, and a result."""
    found = {role for role, names in ROLES.items() if keys.intersection(names)}
    has_result = found & {"won", "winner"} or found >= {"line", *GOALS} or keys & {"placeresult", "placed"}
    return bool(("market" in found or keys & {"placemarketid", "odds"}) and has_result)


def find_roles(table: TextTable, options: "PanelReadOptions") -> dict[str, Column]:
    """The columns by role. A time of day in a column of its own comes under "clock"."""
    roles = {SYNONYMS.get(role, role): table.column(name) for role, name in options.columns.items()}
    is_place = options.market == "place"
    # Only orders carry it, and its column may play another role too.
    ids = [roles.pop("contract_id")] if "contract_id" in roles else table.find(ROLES["contract_id"])
    # One named price or result settles the matter: another found beside it might be of another time.
    closed = {role for kin in (PRICES, ("won", "winner")) if roles.keys() & set(kin) for role in kin}
    if any(column.key.startswith("place") for column in roles.values()) and not is_place:
        closed.add("closing")  # the starting price beside them is to win
    for role, keys in (ROLES | _PLACE_ROLES if is_place else ROLES).items():
        found = [column for column in table.find(keys) if column not in roles.values()]
        if (
            role in ("ask", "bid")
            and is_place
            and "price" in roles
            and roles["price"].key.startswith("place")
        ):
            continue
        if role == "places" and not is_place:
            continue
        # A horse's handicap is a weight, and a feature may be called a spread.
        if (
            role == "line"
            and options.market not in ("totals", "handicap")
            and roles.keys() & {"won", "winner"}
        ):
            continue
        if role == "time" and role not in roles and len(found) > 1 and _is_clock(found[0], found[1]):
            roles["clock"] = found.pop(0)
        if role == "settled":
            found = [column for column in found if column.key != "settled" or not _is_flag(column)]
        if role in (*roles, *closed, "contract_id") or not found or (role == "won" and "winner" in roles):
            continue
        table.refuse_namesakes(found)
        roles[role] = found[0]
    if "bin" not in roles and (outcomes := [c for c in table.find(["outcome"]) if c not in roles.values()]):
        roles["bin"] = outcomes[0]
    needed = dict(_NEEDED)
    if "line" in roles or options.market in ("totals", "handicap"):
        needed |= _NEEDED_FOR_LINES
        if roles.keys() >= set(GOALS):
            del needed["won"]
    for role, (any_of, purpose) in needed.items():
        if not roles.keys() & set(any_of):
            names = ", ".join(column.name for column in table.columns[:30])
            raise DataError(
                f'{table.source}: no column {purpose}. Name it under [read.columns], as {role} = "its name". '
                f"The columns are: {names}"
            )
    if not options.closing:
        roles.pop("closing", None)
    return roles | {"contract_id": ids[0]} if ids else roles


def _is_flag(column: Column) -> bool:
    """Whether it says "yes" or 1, say, where a time in any spelling has several digits."""
    return sum(map(str.isdigit, str(column.first()))) < 4


def _is_clock(first: Column, second: Column) -> bool:
    return first.key == "time" and holds_clocks(first) and holds_dates(second)


class Moment(NamedTuple):
    """Every `step` from `offset` after midnight UTC; with no step, once at `offset` before the close."""

    offset: int
    step: int | None

    @classmethod
    def parse(cls, text: str) -> "Moment":
        words = text.strip().lower()
        if before := re.fullmatch(r"(.+) before (the )?close", words):
            return cls(parse_duration(before[1]), None)
        if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", words):
            return cls((int(clock[1]) * 60 + int(clock[2])) * MINUTE, DAY)
        with suppress(ValueError):
            if step := parse_duration(words.removeprefix("every ")):
                return cls(0, step)
        raise ValueError(f'{text!r} is not like "every 6h", "12:00" or "2h before close"')


class PanelReadOptions(Spelling):
    """The `[read]` table."""

    columns: Annotated[dict[str, str], _KNOWN_ROLES] = Field(default_factory=dict)  # our name -> the file's
    prices: Unit | Literal["american", "fractional"] | None = None  # by default, whichever the numbers prove
    book: str = "B365"  # whose odds to take from a football-data.co.uk file
    market: Literal["win", "place", "totals", "handicap"] = "win"
    closing: bool = True  # False leaves out closing prices that the table has

    @field_validator("prices", "market", mode="before")
    @classmethod
    def _any_spelling(cls, word: Any) -> Any:
        return _SPELLINGS.get(name_key(word), word.lower()) if isinstance(word, str) else word


class ReadSettings(Settings):
    """Those outside `[read]` change what is traded, so another value is another look at the hold-out."""

    read: PanelReadOptions = PanelReadOptions()
    features: Words | None = None  # by default, the columns whose names start with "feature"
    names: Words = ()  # columns of text, such as jockeys, for a model that updates
    results: Words = ()  # columns of numbers, such as shots, which such a model sees once the market settles
    margin: Margin = "proportional"  # how it is taken out of prices
    decide_at: Words = ()  # by default, at every quote
    max_age: str = "2h"  # with decide_at, an older quote is stale
    settle_after: str = "0h"  # with no settlement column: from the close or the last quote to the result

    @field_validator("margin", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @field_validator("decide_at")
    @classmethod
    def _moments(cls, moments: tuple[str, ...]) -> tuple[str, ...]:
        for moment in moments:
            Moment.parse(moment)
        return moments

    @field_validator("max_age", "settle_after")
    @classmethod
    def _duration(cls, text: str) -> str:
        parse_duration(text)
        return text
