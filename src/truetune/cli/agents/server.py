"""The server. Each tool hands its call to one worker process, which a strategy may crash or hang at no loss."""

import asyncio
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from loky import BrokenProcessPool, ProcessPoolExecutor
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from truetune.cli.agents import calls
from truetune.cli.agents.manual import read_manual
from truetune.core.errors import InputError

_INSTRUCTIONS = """\
truetune tunes a trading strategy and says whether the result is real. Write the strategy to a .py file in this \
folder (see manual("bars")), then: check_data; explore as often as you need, with the hold-out sealed; and ask \
for one verdict, on the strategy that you mean to trade. Every trial and every look is remembered and charged to \
later verdicts, so put choices into a strategy's ranges rather than into edits, and never edit a strategy to turn \
a NO_GO into a GO. Report a NO_GO as it is."""

Strategy = Annotated[
    str, Field(description='"file.py:function", a built-in such as "sma_cross", or a study file')
]
Data = Annotated[str | None, Field(description="A file, folder or glob. A study file names its own")]
StudyKeys = Annotated[
    dict[str, Any] | None,
    Field(description='Keys of a study file, such as {"trials": 200, "costs": {"fee_bps": 5}}'),
]
Out = Annotated[str | None, Field(description="A folder to keep the run in")]


class _Worker:
    """It stays warm between calls. It starts only once the SDK has pointed descriptor 1 away from the client."""

    def __init__(self, root: Path) -> None:
        self._root, self._turn = root, asyncio.Lock()
        self._pool: ProcessPoolExecutor | None = None

    async def call(self, tool: str, *arguments: Any) -> str:
        async with self._turn:
            self._pool = self._pool or ProcessPoolExecutor(1)
            try:
                went_well, text = await asyncio.wrap_future(
                    self._pool.submit(calls.answer, self._root, tool, *arguments)
                )
            except BrokenProcessPool:
                self.stop()
                raise ToolError(
                    "the process died: the strategy crashed or exited, or memory ran out"
                ) from None
            except asyncio.CancelledError:
                self.stop()
                raise
        if not went_well:
            raise ToolError(text)
        return str(text)

    def stop(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


def serve(root: Path) -> None:
    server: MCPServer[None] = MCPServer(
        "truetune", instructions=_INSTRUCTIONS, version=version("truetune"), log_level="WARNING"
    )
    worker, reads = _Worker(root.resolve()), ToolAnnotations(read_only_hint=True, open_world_hint=False)
    adds = ToolAnnotations(destructive_hint=False, open_world_hint=False)

    @server.tool(annotations=reads, structured_output=False)
    async def check_data(
        data: Annotated[str, Field(description="A file, folder, glob or study file")],
        settings: StudyKeys = None,
    ) -> str:
        """Say what is read from some market data, and what looks wrong. It uses up none of the data."""
        return await worker.call("check_data", data, settings or {})

    @server.tool(annotations=adds, structured_output=False)
    async def explore(
        strategy: Strategy, data: Data = None, settings: StudyKeys = None, out: Out = None
    ) -> str:
        """Tune a strategy and test it for luck and leaks, with the hold-out sealed. It never gives GO."""
        return await worker.call("explore", strategy, data, settings or {}, out)

    @server.tool(annotations=adds, structured_output=False)
    async def verdict(
        strategy: Strategy, data: Data = None, settings: StudyKeys = None, out: Out = None
    ) -> str:
        """Tune a strategy, open the hold-out, and give GO or NO_GO. Ask once: each look raises the bar for good."""
        return await worker.call("verdict", strategy, data, settings or {}, out)

    @server.tool(annotations=reads, structured_output=False)
    async def history(data: Data = None) -> str:
        """The searches and looks that later verdicts pay for: on some data, or on any."""
        return await worker.call("history", data)

    @server.tool(annotations=reads, structured_output=False)
    def manual(page: str | None = None, section: str | None = None) -> str:
        """With no page, list the manual's pages. A long page gives its start and its sections' names."""
        try:
            return read_manual(page, section)
        except InputError as error:
            raise ToolError(str(error)) from None

    try:
        server.run("stdio")
    finally:
        worker.stop()
