import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from tests.making import walk
from truetune.cli.agents import calls
from truetune.cli.agents.folder import require_inside
from truetune.cli.agents.manual import read_manual

NOISY = """
import os
import truetune as tt

print("loading")


@tt.strategy(days=(2, 5))
def rule(bars, days=3):
    print("not JSON", flush=True)
    os.write(1, b"nor this\\n")
    return bars.close > bars.sma(days)


def crash(bars):
    os._exit(3)
"""


@pytest.fixture
def root(monkeypatch):
    Path("project").mkdir()
    for file in ("secret.csv", "project/prices.csv"):
        walk(300).to_csv(file)
    monkeypatch.chdir("project")
    Path("mine.py").write_text(NOISY)
    return Path.cwd().resolve()


def test_no_path_leads_out_of_the_folder(root):
    Path("linked").mkdir()
    Path("linked/A.csv").symlink_to(root.parent / "secret.csv")
    Path("study.toml").write_text('strategy = "sma_cross"\ndata = "../secret.csv"')
    for arguments in [
        ("sma_cross", "../secret.csv", {}, None),
        ("sma_cross", str(root.parent / "*.csv"), {}, None),
        ("sma_cross", "linked", {}, None),
        ("sma_cross", "l*/A.csv", {}, None),
        ("study.toml", None, {}, None),
        ("../theirs.py:rule", "prices.csv", {}, None),
        ("sma_cross", "prices.csv", {"costs": {"funding": "../secret.csv"}}, None),
        ("sma_cross", "prices.csv", {"options": {"chains": {"note": "../secret.csv"}}}, None),
        ("sma_cross", "prices.csv", {}, "../run"),
        ("sma_cross", "prices.csv", {}, "mine.py:/../../run"),
        ("sma_cross", "prices.csv", {}, "../run/../project/run"),
    ]:
        went_well, reply = calls.answer(root, "explore", *arguments)
        assert not went_well and "outside the folder" in reply
    for settings in ({"search_only": False}, {"folder": "elsewhere"}):
        assert (
            "unknown setting" in calls.answer(root, "explore", "sma_cross", "prices.csv", settings, None)[1]
        )
    assert not (root.parent / "run").exists()
    require_inside(root, "prices.csv", {"note": "/ is no path", "read": {"decimal": "."}})


def test_the_manual_comes_in_short_pieces():
    pages = [line.partition(":")[0] for line in read_manual(None, None).splitlines()]
    assert "verdict" in pages and max(len(read_manual(page, None)) for page in pages) < 8000
    assert read_manual("verdict.md#the-luck-test", None) == read_manual("verdict", "The luck test")
    assert read_manual("verdict", "The luck test").startswith("## The luck test")
    with pytest.raises(ValueError, match="unknown page"):
        read_manual("../README", None)


@pytest.mark.slow
def test_an_agent_explores_and_then_asks_for_a_verdict(root):
    mcp = pytest.importorskip("mcp")
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "truetune", "mcp"], env=dict(os.environ)
    )
    heard, study = (
        [],
        {"strategy": "mine.py:rule", "data": "prices.csv", "settings": {"audit": {"repeats": 19}}},
    )

    async def hear(message):
        heard.append(message)

    async def talk():
        async with mcp.Client(server, message_handler=hear) as client:

            async def call(tool, fails=False, **arguments):
                reply = await client.call_tool(tool, arguments)
                assert bool(reply.is_error) == fails and len(reply.content[0].text) < 3000, reply
                return reply.content[0].text

            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert tools == {"check_data", "explore", "verdict", "history", "manual"}
            assert "300" in await call("check_data", data="prices.csv")
            explored = json.loads(await call("explore", **study))
            assert explored["holdout"] == "sealed" and "verdict" not in explored
            assert json.loads(await call("history", data="prices.csv"))["looks"] == 0
            judged = json.loads(await call("verdict", **study))
            assert (
                judged["verdict"] == "NO_GO"
                and "sharpe" in judged["holdout"]
                and Path(judged["report"]).is_file()
            )
            assert json.loads(await call("history"))["looks"] == 1
            assert "outside the folder" in await call("check_data", fails=True, data="../secret.csv")
            assert "died" in await call("explore", fails=True, strategy="mine.py:crash", data="prices.csv")
            assert "research" in await call("manual")

    asyncio.run(talk())
    assert not [each for each in heard if isinstance(each, Exception)]  # as a line that is not JSON would be
