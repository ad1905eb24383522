import bz2
import gzip
import json
import pickle
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import truetune as tt
from tests.exchange.making import BACK, Do, Story, matched, play, ready, replayer
from truetune.venues.exchange.builtins import exchange_rsi
from truetune.venues.exchange.data import StreamData
from truetune.venues.exchange.reading import messages, reader
from truetune.venues.exchange.reading.reader import read_streams


def race(number=1, **definition):
    story = Story(market_id=f"1.{number}", **definition).at(
        1, atb=[[3, 40]], atl=[[3.1, 9]], trd=[[3, 8]], ltp=3
    )
    return story.close(number % 3, second=4000 + number)


def digests(source):
    return {market.listing.market_id: market.listing.digest for market in read_streams(source).markets}


@pytest.mark.slow
def test_every_real_file_reads_as_expected(shared_data):
    root = shared_data / "exchange"
    expected, idle, checked = json.loads((root / "expected.json").read_text())["files"], replayer(), 0
    for name, file in expected.items():
        streams = read_streams(root / name, cached=False)
        found = {market.listing.market_id: market for market in streams.markets}
        assert (streams.lines, streams.notes, len(found)) == (file["lines"], [], len(file["markets"])), name
        for wanted in file["markets"]:
            market = found[wanted["market_id"]]
            listing, data = market.listing, StreamData.of([market])
            for key in ("market_type", "market_time", "status", "went_in_play", "updates"):
                assert getattr(listing, key) == wanted[key], (name, key)
            assert (sorted(listing.winners), listing.sport) == (
                sorted(wanted["winners"]),
                wanted["event_type_id"],
            )
            for prefix, cut in (("", np.inf), ("open_", (wanted["last_open_pt"] or 0) + 1)):
                seen = idle.play(replace(data, cut=cut), [market], np.empty((1, 0)))[0]
                for runner in wanted["runners"]:
                    at = listing.runners.index(
                        str(runner["id"]) + (f" {runner['hc']:+g}" if "hc" in runner else "")
                    )
                    last_price = runner.get(prefix + "ltp") or np.nan
                    assert seen.last_prices[at] == pytest.approx(last_price, nan_ok=True), (name, runner)
                    assert seen.volumes[at] == pytest.approx(runner.get(prefix + "trd") or 0, abs=0.011), (
                        name,
                        runner,
                    )
                    if not prefix and not runner.get("hc", 0) % 0.5:
                        standing = (seen.removed[at], seen.paid[at] > 0)
                        assert standing == (runner["status"] == "REMOVED", runner["status"] == "WINNER"), (
                            name,
                            runner,
                        )
                    checked += 1
    assert (len(expected), checked > 10_000) == (138, True)


def test_a_real_feed_cut_down_to_its_best_prices_matches_the_same_bets(shared_data):
    """As an ADVANCED file is: offers by rank, and none by price."""
    source = shared_data / "exchange/ladders/1.241629436.gz"
    lines = gzip.decompress(source.read_bytes())
    Path("advanced").write_bytes(lines.replace(b'"atb"', b'"x"').replace(b'"atl"', b'"y"'))
    times = [json.loads(line)["pt"] / 1000 for line in lines.splitlines()[50:4000:400]]
    script = [
        Do(second, turn % 2, turn % 9, (1.01, 1000)[turn % 2], 2, immediate=True)
        for turn, second in enumerate(times)
    ]
    full, ranked = (play(path, script).orders for path in (source, "advanced"))
    assert full["matched"].sum() >= 16
    assert ranked["_payout"] == pytest.approx(full["_payout"])


def test_every_packing_gives_the_same_markets():
    stories = [race(number) for number in (1, 2, 3)]
    for story in stories:
        story.write(f"plain/2022/{story.market_id}")
        Path(f"{story.market_id}.bz2").write_bytes(bz2.compress(story.text.encode()))
    mixed = sorted(
        (line for story in stories for line in story.messages), key=lambda line: json.loads(line)["pt"]
    )
    Path("event.gz").write_bytes(gzip.compress("\n".join(mixed).encode()))
    other = ['{"op":"connection","connectionId":"1"}', "", '{"op":"mcm","ct":"HEARTBEAT","pt":1}']
    saved = "\r\n".join([*other, *mixed, "", ""]).replace('"id": 100', '"id": 100.0')
    Path("saved.json").write_bytes(saved.encode("utf-8-sig"))
    with tarfile.open("month.tar", "w") as tar, zipfile.ZipFile("month.zip", "w") as folder:
        for name in ("1.1.bz2", "1.2.bz2", "1.3.bz2", "event.gz"):
            tar.add(name, f"PRO/{name}")
            folder.write(name)
    wanted = digests("plain")
    assert len(wanted) == 3
    for source in ("1.*.bz2", "event.gz", "saved.json", "month.tar", "month.zip", "."):
        assert (digests(source), read_streams(source).notes) == (wanted, []), source


def test_a_stream_that_names_its_winner_early_is_not_taken_for_a_panel():
    assert tt.check_data(race(1).write("short"))["venue"] == "exchange"


def test_blocks_may_end_anywhere(monkeypatch):
    Path("both").write_text(race(1).text + race(2).text)
    wanted = digests("both")
    monkeypatch.setattr(messages, "_BLOCK", 50)
    assert {
        each.listing.market_id: each.listing.digest for each in read_streams("both", False).markets
    } == wanted


def test_faulty_files_are_named_and_the_rest_are_used():
    race(1).write("in/good")
    Path("in/short.bz2").write_bytes(bz2.compress(race(2).text.encode())[:-20])
    Path("in/garbled").write_text(race(3).text.replace('"atb"', '"atb'))
    Path("in/wrong").write_text(race(4).text.replace("[3, 40]", "[3, -40]"))
    Path("in/growing").write_text(race(5).text[:-30])
    Path("in/headless").write_text(race(6).messages[1])
    Path("in/empty").touch()
    Path("in/README.md").write_text("not data")
    found = tt.check_data("in", venue="exchange")
    assert [(each["market_id"], each["status"]) for each in found["markets"]] == [
        ("1.1", "CLOSED"),
        ("1.5", "OPEN"),
    ]
    told = "\n".join(found["notes"])
    for words in (
        "short.bz2 was left out: Compressed file ended",
        "garbled was left out: line 2 is not",
        'wrong was left out: an entry of "atb"',
        "growing is cut off in its last line",
        "headless has 1 market(s) with no definition",
        "empty was left out",
        "not scored, because the recording ends before the result: 1.5",
    ):
        assert words in told
    assert "README" not in told
    with pytest.raises(tt.DataError, match=r"no market could be read.*line 2"):
        read_streams("in/garbled")


@pytest.mark.parametrize("past", [0, 100, 700])
def test_a_cut_off_archive_is_named_and_its_whole_members_are_used(past):
    with tarfile.open("month.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(race(1).write("1.1"))
        second = tar.offset
        tar.add(race(2).write("1.2"))
    Path("month.tar").write_bytes(Path("month.tar").read_bytes()[: second + past])
    assert list(digests("month.tar")) == ["1.1"]
    assert "month.tar could not be read to its end" in read_streams("month.tar").notes[0]


def test_a_stream_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(messages, "MAX_STREAM_BYTES", 100)
    with pytest.raises(tt.DataError, match="over the limit of 100 bytes"):
        read_streams(race().write())


def test_the_cache_goes_by_content_is_mapped_and_mends_itself(monkeypatch):
    path, converted, convert = race(1).write("first"), [], reader._convert
    monkeypatch.setattr(reader, "_convert", lambda *given: converted.append(1) or convert(*given))
    wanted = digests(path)
    [market] = read_streams(path.rename("moved")).markets
    assert (len(converted), type(market.tape.events.base)) == (1, np.memmap)
    assert np.array_equal(pickle.loads(pickle.dumps(market)).events, market.events)
    market.tape.source.unlink()
    assert (digests("moved"), len(converted)) == (wanted, 2)
    Path("moved").write_text(race(1).text.replace("40", "41"))
    assert digests("moved") != wanted


def test_a_cache_that_cannot_be_written_is_explained(monkeypatch):
    monkeypatch.setenv("TRUETUNE_CACHE", str(race().write()))
    with pytest.raises(tt.DataError, match="set TRUETUNE_CACHE"):
        read_streams("story")


def test_a_market_with_only_last_prices_has_no_liquidity():
    story = Story().at(1, ltp=3).at(2, ltp=3.5).close(0)
    assert matched(story.play(Do(1, BACK, 0, 1.01, 10))) == [0]
    with pytest.raises(tt.DataError, match="no offers are recorded"):
        ready(exchange_rsi, "story")


def test_markets_whose_rules_are_not_simulated_are_left_out_or_flagged():
    race(1, marketType="EACH_WAY").write("in/a")
    Story(4, "1.2", numberOfWinners=2).at(1, atb=[[2, 5]]).close(0, 1, 2).write("in/b")
    data = ready(exchange_rsi, "in")[1]
    assert [market.listing.market_id for market in data.markets] == ["1.2"]
    assert "each-way" in data.notes[1]
    assert "dead heat for a place" in data.notes[2]


def test_filters_choose_sports_and_market_types():
    race(1).write("in/a"), race(2, marketType="PLACE").write("in/b"), race(3, eventTypeId="2").write("in/c")

    def kept(**wanted):
        return [market.listing.market_id for market in ready(exchange_rsi, "in", filter=wanted)[1].markets]

    assert kept(sports="Horse_Racing") == kept(sports=[7]) == ["1.1", "1.2"]
    assert kept(sports=["tennis", 7], market_types="win") == ["1.1", "1.3"]
    with pytest.raises(tt.DataError, match="it has PLACE in sport 7, WIN in sport 2"):
        kept(market_types="MATCH_ODDS")
    with pytest.raises(tt.InputError, match="did you mean 'tennis'"):
        kept(sports="tenis")


def test_an_events_markets_are_one_period_and_a_meetings_races_are_not():
    later = "2023-11-14T23:43:20.000Z"
    for story in (
        race(1, eventId="9"),
        race(2, eventId="9", marketTime=later),
        race(3, eventId="9", marketType="PLACE"),
        race(4, eventId="8", eventTypeId="1"),
        race(5, eventId="8", eventTypeId="1", marketTime=later),
    ):
        story.write(f"in/{story.market_id}")
    data = ready(exchange_rsi, "in")[1]
    assert [[each.listing.market_id for each in event] for event in data.events] == [
        ["1.2"],
        ["1.1", "1.3"],
        ["1.4", "1.5"],
    ]
    assert (len(data.up_to(1).events), len(data.up_to(1).unsettled)) == (1, 4)


def test_the_command_checks_a_stream_file(command):
    found = command("data", "check", race(1).write("1.1"), "--json").json
    assert (found["rows"], found["first_timestamp"]) == (3, "2023-11-14T22:13:20")
    assert {key: found["markets"][0][key] for key in ("market_id", "updates", "winners")} == {
        "market_id": "1.1",
        "updates": 3,
        "winners": [101],
    }
