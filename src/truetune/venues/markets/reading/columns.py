"""Which column of a table plays which role."""

from collections.abc import Mapping

from truetune.core.errors import DataError
from truetune.io.tables import Column, TextTable, holds_clocks, holds_dates

# Name keys for each role, the likeliest first.
ROLES = {
    role: tuple(keys.split())
    for role, keys in {
        "market": "eventticker marketid winmarketid market event eventid eventslug conditionid slug question",
        "bin": "outcomelabel bin label runnername selectionid selection runner selectionname ticker marketticker",
        "time": "decisiondate decisiontime time timestamp datetime date eventdate localmeetingdate",
        "price": "marketprice price yesprice probability odds decimalodds",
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
        "contract_id": "contractid ticker marketticker tokenid selectionid conditionid",
    }.items()
}
SYNONYMS = {"back": "ask", "lay": "bid", "odds": "price", "date": "time"}
KNOWN = frozenset(key for keys in ROLES.values() for key in keys)
PRICES = ("price", "ask", "bid")
_NEEDED = {
    "market": (("market",), "says which market a row belongs to"),
    "time": (("time",), "gives the time of each quote"),
    "price": (PRICES, "gives a price"),
    "won": (("won", "winner"), "gives the result"),
}


def has_roles(keys: set[str]) -> bool:
    """Whether these name keys are plainly a panel's: they have a market and its result."""
    return all(any(keys.intersection(ROLES[role]) for role in _NEEDED[need][0]) for need in ("market", "won"))


def find_roles(table: TextTable, mapping: Mapping[str, str]) -> dict[str, Column]:
    """The columns by role. A time of day in a column of its own comes under "clock"."""
    roles = {SYNONYMS.get(role, role): table.column(name) for role, name in mapping.items()}
    # Only orders carry it, and its column may play another role too.
    ids = [roles.pop("contract_id")] if "contract_id" in roles else table.find(ROLES["contract_id"])
    # One named price or result settles the matter: another found beside it might be of another time.
    closed = {role for kin in (PRICES, ("won", "winner")) if roles.keys() & set(kin) for role in kin}
    for role, keys in ROLES.items():
        found = [column for column in table.find(keys) if column not in roles.values()]
        if role == "time" and role not in roles and len(found) > 1 and _is_clock(found[0], found[1]):
            roles["clock"] = found.pop(0)
        if role == "settled":
            found = [column for column in found if column.key != "settled" or not _is_flag(column)]
        if role in (*roles, *closed, "contract_id") or not found or (role == "won" and "winner" in roles):
            continue
        if len(found) > 1 and found[0].key == found[1].key and not found[0].cells.equals(found[1].cells):
            raise DataError(f"{table.source} has two columns named {found[0].name!r}; rename or remove one")
        roles[role] = found[0]
    if "bin" not in roles and (outcomes := [c for c in table.find(["outcome"]) if c not in roles.values()]):
        roles["bin"] = outcomes[0]
    for role, (any_of, purpose) in _NEEDED.items():
        if not roles.keys() & set(any_of):
            names = ", ".join(column.name for column in table.columns[:30])
            raise DataError(
                f'{table.source}: no column {purpose}. Name it under [read.columns], as {role} = "its name". '
                f"The columns are: {names}"
            )
    return roles | {"contract_id": ids[0]} if ids else roles


def _is_flag(column: Column) -> bool:
    """Whether it says "yes" or 1, say, where a time in any spelling has several digits."""
    return sum(map(str.isdigit, str(column.first()))) < 4


def _is_clock(first: Column, second: Column) -> bool:
    return first.key == "time" and holds_clocks(first) and holds_dates(second)
