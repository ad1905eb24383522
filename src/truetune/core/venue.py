"""How a study's settings become data and a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from truetune.core.errors import NotSupported
from truetune.core.feed import Feed, FeedRequest, Tuned
from truetune.core.protocols import Data
from truetune.core.strategy import Strategy


class Resolver(ABC):
    """Finds the files and the code that a study names."""

    @abstractmethod
    def path(self, name: str) -> str:
        """The full path of a file named relative to the study."""

    @abstractmethod
    def code(self, reference: Any) -> Any:
        """The object behind "file.py:name", or `reference` itself. It joins the code fingerprint."""

    def reference(self, code: Any) -> str:
        """How a record names `code`, so that `code` can find it again."""
        return repr(code)

    def named(self, value: Any) -> Any:
        """`value` with the code in it replaced by its name."""
        if isinstance(value, Mapping):
            return {key: self.named(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.named(item) for item in value]
        return value if value is None or isinstance(value, str | int | float) else self.reference(value)


@dataclass(frozen=True)
class StrategySpec:
    """What a study says of its strategy. It is empty where data is only to be read."""

    definition: Any = None  # a built-in, or the user's function or model
    space: Mapping[str, Any] = field(default_factory=dict)  # changes to the definition's own ranges
    constraints: Sequence[str] = ()
    risk_free: float = 0.0
    seed: int = 0


class Venue(ABC):
    """One kind of market. It is complete once made, so its methods may be called in any order."""

    builtins: ClassVar[Mapping[str, Any]] = {}
    keys: ClassVar[tuple[str, ...]] = ()  # the study's top-level keys and tables that belong to the venue
    feed_options: ClassVar[tuple[str, ...]] = ()  # those of `record_trades` that its `feed` takes
    default_objective: str = "sharpe"
    holdout: tuple[str, str] | None = None  # a date that one of its own keys sets, and that key

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        """`tables` are the study's values for `keys`."""
        self.tables, self.resolve, self.spec = tables, resolve, spec

    @abstractmethod
    def load(self, source: Any, until: int | None = None) -> Data:
        """Read a path or a table; with `until`, as it was when that was its last period."""

    @abstractmethod
    def strategy(self) -> Strategy[Any, Any]:
        """The study's signal, with this venue's simulator and null model."""

    def describe(self, data: Any) -> dict[str, Any]:
        """The venue's keys with every default filled in, as they apply to `data`."""
        return dict(self.tables)

    def check(self, source: Any) -> dict[str, Any]:
        """What `truetune data check` prints."""
        data = self.load(source)
        return {"periods": len(data.times), "instruments": list(data.instruments), "notes": list(data.notes)}

    @classmethod
    def recognises(cls, source: Any) -> bool:
        """Whether a path or table is plainly this venue's. What no venue claims is read as bars."""
        return False

    def load_tuned(self, source: Any, tuned: Tuned) -> tuple[Data, set[str]]:
        """Later data with only what the run was tuned on, and the names of what was left out."""
        return tuned.without_strays(self.load(source))

    def feed(self, request: FeedRequest) -> Feed:
        """The data to paper trade. What the run cannot be trusted on raises InputError."""
        data, strays = self.load_tuned(request.source, request.tuned)
        if request.strategy.model:
            request.tuned.require_all_history(data)
        return Feed(data, strays)

    def follow(self, request: FeedRequest) -> Iterator[Feed | None]:
        """Where files can be read as they grow: endlessly, what has changed or is unsettled, or else None."""
        mend = "only exchange streams can be followed, so run record-trades after each update instead"
        raise NotSupported("--follow", "this venue", mend)
