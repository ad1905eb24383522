"""What a market's definitions say, as events: its status, its runners and its result."""

from datetime import datetime
from typing import Any

from truetune.venues.exchange import tape

_HORSES, _GREYHOUNDS = "7", "4339"
Definition = dict[str, Any]
RunnerKey = tuple[int, int]  # the selection id, and the handicap in hundredths


class MarketDefinitions:
    """Follows one market. Runners are numbered as they first appear, which says nothing of the result."""

    def __init__(self) -> None:
        self.events: list[tuple[int, int, int, int, float]] = []  # update, kind, runner, spot, value
        self.runners: dict[RunnerKey, int] = {}
        self.names: list[str] = []
        self.removals: list[int] = []  # the updates that remove a runner
        self.went_in_play = False
        self.last: Definition = {}
        self._told: dict[int, tuple[int, float]] = {}

    def add(self, update: int, given: Definition) -> None:
        if given["marketTime"] and given["marketTime"] != self.last.get("marketTime"):
            start = datetime.fromisoformat(given["marketTime"]).timestamp() * 1000
            self.events.append((update, tape.START, 0, 0, start))
        places = int(given["numberOfWinners"] or 0)
        self.events.append((update, tape.STATUS, places, self._flags(given), given["betDelay"] or 0.0))
        self.last = given
        self.went_in_play |= bool(given["inPlay"])
        share = min(places / max(len(self.winners), 1), 1.0) if places else 1.0
        for runner in given["runners"] or ():
            key = int(runner["id"] or 0), round((runner["hc"] or 0) * 100)
            if key not in self.runners:
                self.runners[key] = len(self.runners)
                self.names.append(runner["name"] or label(key))
                self.events.append((update, tape.LISTED, self.runners[key], key[1], key[0]))
            number, news = self.runners[key], self._standing(runner, share)
            # A quarter handicap can half win, which streams do not show: such a line never opens for bets.
            if news and news != self._told.get(number) and not key[1] % 50:
                if news[0] == tape.REMOVED:
                    if self._told.get(number, (None,))[0] == tape.REMOVED:
                        continue  # a factor that is revised later must not reduce prices twice
                    self.removals.append(update)
                self._told[number] = news
                self.events.append((update, news[0], number, 0, news[1]))

    def _flags(self, given: Definition) -> int:
        revised = given["version"] is None or given["version"] != self.last.get("version")
        turned = given["inPlay"] and not self.last.get("inPlay")
        flags = {
            tape.OPEN: given["status"] == "OPEN",
            tape.CLOSED: given["status"] == "CLOSED",
            tape.IN_PLAY: given["inPlay"],
            tape.INTERRUPTED: turned or (given["status"] == "SUSPENDED" and revised),
            tape.CAN_KEEP: given["persistenceEnabled"] is not False,
            tape.COMPLETE: given["complete"] is not False,
            tape.PASSIVE: "PASSIVE" in (given["betDelayModels"] or ()),
            tape.PLACE: given["marketType"] in ("PLACE", "OTHER_PLACE"),
            tape.FINEST: (given["priceLadderDefinition"] or {}).get("type") == "FINEST",
        }
        return sum(flag for flag, holds in flags.items() if holds)

    def _standing(self, runner: Definition, share: float) -> tuple[int, float] | None:
        status, closed = runner["status"], self.last["status"] == "CLOSED"
        if status == "REMOVED":
            # Greyhounds have no factors: the market is formed again, and earlier bets are void.
            voids = self.last["eventTypeId"] == _GREYHOUNDS and not runner["adjustmentFactor"]
            return tape.REMOVED, tape.VOIDS_ALL if voids else runner["adjustmentFactor"] or 0.0
        if status in ("WINNER", "LOSER", "REMOVED_VACANT"):
            return tape.RESULT, share if status == "WINNER" else 0.0
        if closed:  # with no result, its bets are returned
            return tape.REMOVED, 0.0
        return (tape.ACTIVE, 0.0) if status == "ACTIVE" else None

    @property
    def winners(self) -> list[int]:
        return [
            int(runner["id"] or 0) for runner in self.last["runners"] or () if runner["status"] == "WINNER"
        ]

    def event(self, market_id: str) -> str:
        """Betfair's event is a whole meeting in racing; ours is one race."""
        event = self.last["eventId"] or market_id
        racing = self.last["eventTypeId"] in (_HORSES, _GREYHOUNDS)
        return f"{event} {self.last['marketTime']}" if racing else str(event)

    @property
    def unsupported(self) -> bool:
        return self.last["bettingType"] in ("LINE", "RANGE") or self.last["marketType"] == "EACH_WAY"

    @property
    def doubt(self) -> str | None:
        if 1 < (self.last["numberOfWinners"] or 0) < len(self.winners):
            return (
                "a dead heat for a place, shared among all placed runners since streams do not say which tied"
            )
        return None


def label(key: RunnerKey) -> str:
    return f"{key[0]} {key[1] / 100:+g}" if key[1] else str(key[0])
