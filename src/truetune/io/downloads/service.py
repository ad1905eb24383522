"""A public JSON service over HTTP."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import httpx
import orjson

from truetune.core.errors import DownloadError
from truetune.io.downloads.pacing import Outage, Pace, Passing

Query = Mapping[str, str | int | None]

_TURNED_AWAY = (401, 403, 418, 451)  # Binance bans with 418, and refuses whole countries with 451


class Service:
    def __init__(self, client: httpx.Client, address: str, per_second: float) -> None:
        self._client, self._address, self._pace = client, address.rstrip("/"), Pace(per_second)

    def get(self, path: str, query: Query | None = None, has_rows: Callable[[Any], object] = bool) -> Any:
        """The answer. An empty one is asked for twice, lest it leave a hole."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        ask = partial(self._pace.call, partial(self._once, self._address + path, given))
        answer = ask()
        return answer if has_rows(answer) else ask()

    def pages(self, path: str, query: Query, rows: str, cursor: str, sent_as: str) -> Iterator[Any]:
        """The `rows` of every page. `cursor` is the next page's place in an answer, such as "paging.next"."""
        seen: set[str | None] = set()
        position: Any = None
        while position not in seen:
            seen.add(position)
            position = self.get(path, {**query, sent_as: position}, itemgetter(rows))
            yield from position[rows] or ()
            for key in cursor.split("."):
                position = position.get(key)
            if not position:
                return
        raise DownloadError(f"{self._address}{path} gives the same page again and again; try again later")

    def _once(self, url: str, query: Query) -> Any:
        try:
            response = self._client.get(url, params=query)
            if response.is_success:
                return orjson.loads(response.content)
        except (httpx.RequestError, orjson.JSONDecodeError) as error:
            raise Passing(f"{url} gave no whole answer ({error})") from None
        said = f"{url} answered {response.status_code} {' '.join(response.text.split())[:200]}".rstrip()
        if response.status_code in (408, 429) or response.is_server_error:
            wait = response.headers.get("Retry-After", "")
            raise Passing(said, int(wait) if wait.isdecimal() else 0)
        raise (Outage if response.status_code in _TURNED_AWAY else DownloadError)(said)
