"""The JSON lines of one stream, parsed into columns and sorted by market."""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from truetune.core.arrays import Floats, Ints

MAX_STREAM_BYTES = 4_000_000_000  # of one stream, unpacked; an archive may hold any number of streams
_BLOCK = 2**23
_LONGEST_LINE = 2**26
_SP_AS_TEXT = re.compile(rb'"bsp": ?"[^"]*"')  # "NaN" or "Infinity", where there is none

# Each way a feed gives offers: what can be backed, what can be laid, and the numbers in an entry.
LADDERS = (("atb", "atl", 2), ("batb", "batl", 3), ("bdatb", "bdatl", 3))

_NUMBER, _TEXT = pa.float64(), pa.string()
_RUNNER = {"id": _NUMBER, "hc": _NUMBER}
_DEFINITION = {
    **dict.fromkeys(("status", "marketType", "bettingType", "marketTime", "name", "eventName"), _TEXT),
    **dict.fromkeys(("eventId", "eventTypeId", "venue", "countryCode"), _TEXT),
    **dict.fromkeys(("inPlay", "complete", "persistenceEnabled", "bspMarket", "bspReconciled"), pa.bool_()),
    **dict.fromkeys(("betDelay", "numberOfWinners", "version", "marketBaseRate"), _NUMBER),
    "betDelayModels": pa.list_(_TEXT),
    "priceLadderDefinition": pa.struct({"type": _TEXT}),
    "runners": pa.list_(
        pa.struct({**_RUNNER, "status": _TEXT, "name": _TEXT, "adjustmentFactor": _NUMBER, "bsp": _NUMBER})
    ),
}
_PRICES = dict.fromkeys(
    ("trd", *(name for ladder in LADDERS for name in ladder[:2])), pa.list_(pa.list_(_NUMBER))
)
_CHANGE = {
    "id": _TEXT,
    "img": pa.bool_(),
    "marketDefinition": pa.struct(_DEFINITION),
    "rc": pa.list_(pa.struct({**_RUNNER, "ltp": _NUMBER, **_PRICES})),
}
_PARSING = pyarrow.json.ParseOptions(
    explicit_schema=pa.schema({"pt": _NUMBER, "mc": pa.list_(pa.struct(_CHANGE))}),
    unexpected_field_behavior="ignore",
)


@dataclass
class Messages:
    lines: int = 0
    cut_off: bool = False  # the last line is unfinished, as in a file that is still being written
    # For each market, stretches of its changes with their times.
    markets: dict[str, list[tuple[Floats, Any]]] = field(default_factory=lambda: defaultdict(list))


def owners(lists: Any) -> Ints:
    """For each item of an Arrow array of lists, the position of its list."""
    lengths = np.diff(lists.offsets.to_numpy())
    return np.repeat(np.arange(len(lengths)), lengths)


def read_messages(stream: IO[bytes]) -> Messages:
    """A fault raises ValueError."""
    found, size = Messages(), 0
    while block := stream.read(_BLOCK) + stream.readline(_LONGEST_LINE):
        if (size := size + len(block)) > MAX_STREAM_BYTES:
            raise ValueError(
                f"it is over the limit of {MAX_STREAM_BYTES:,} bytes unpacked; split it by market"
            )
        if not block.endswith(b"\n") and _is_broken(last := block[block.rfind(b"\n") + 1 :]):
            if stream.read(1):
                raise ValueError(f"a line is over the limit of {_LONGEST_LINE:,} bytes")
            found.cut_off, block = True, block[: -len(last)]
        if block and not block.isspace():
            _add(found, block)
    return found


def _is_broken(line: bytes) -> bool:
    try:
        orjson.loads(line.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
    except ValueError:
        return True
    return False


def _add(found: Messages, block: bytes) -> None:
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block), whole, _PARSING).combine_chunks()
    except pa.ArrowInvalid as error:
        if _SP_AS_TEXT.search(block):
            _add(found, _SP_AS_TEXT.sub(b'"bsp":null', block))
            return
        broken = next((number for number, line in enumerate(block.splitlines(), 1) if _is_broken(line)), 0)
        told = f"line {found.lines + broken:,} is not one whole JSON message in UTF-8"
        raise ValueError(told if broken else str(error)) from None
    found.lines += len(table)
    lists = table["mc"].chunk(0)
    changes, times = lists.flatten(), table["pt"].chunk(0).take(owners(lists))
    ids = changes.field("id").dictionary_encode()
    if times.null_count or ids.null_count:
        raise ValueError('a market change has no time ("pt") or no market "id"')
    order = np.argsort(codes := ids.indices.to_numpy(), kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(codes)))
    for market_id, rows in zip(ids.dictionary.to_pylist(), parts, strict=False):
        own = changes if len(rows) == len(changes) else changes.take(rows)
        found.markets[market_id].append((times.to_numpy()[rows], own))
