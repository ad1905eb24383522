import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truetune as tt
from benchmarks.markets_studies import studies
from tests.markets.panels import quick_tune
from truetune.venues.markets.data import VOID
from truetune.venues.markets.reading import ReadSettings, read_panel

CLEAN = """market_id,decision_date,outcome_label,winning_label,market_price,feature_x
a,2026-01-13,Yes,No,0.4,1.5
a,2026-01-13,No,No,0.6,2.5
b,2026-01-14,Yes,Yes,0.25,
b,2026-01-14,No,Yes,0.75,4.5
"""
FOOTBALL = """Div,Date,HomeTeam,AwayTeam,FTHG,FTR,HS,B365H,B365D,B365A,VCH,VCD,VCA,B365AHH,B365AHA,PSCH,PSCD,PSCA
E0,15/08/20,Alaves,Köln,2,H,14,2.0,3.2,4.0,2.1,3.1,4.1,1.9,1.9,1.8,3.5,5.0
E0,17/08/20,Betis,Cadiz,0,D,9,2.5,3.0,3.0,2.4,3.1,3.1,1.9,1.9,2.6,3.0,3.0,,,
E0,19/08/20,Derby,Elche,1,A,3,,,,2.4,3.1,3.1,1.9,1.9,2.6,3.0,3.0
"""


def read(text, encoding="utf-8", **settings):
    Path("panel.csv").write_text(text, encoding=encoding)
    return read_panel("panel.csv", ReadSettings.parse(settings))


def times(panel):
    return panel.quotes.time.view("M8[ns]").astype("M8[m]").astype(str).tolist()


def test_the_plain_panel():
    panel = read(CLEAN)
    assert panel.contracts.names == ("a: No", "a: Yes", "b: No", "b: Yes")
    assert (panel.quotes.price.tolist(), panel.payout.tolist()) == ([0.6, 0.4, 0.75, 0.25], [1, 0, 0, 1])
    np.testing.assert_array_equal(panel.quotes.features[:, 0], [2.5, 1.5, 4.5, np.nan])
    assert tt.check_data("panel.csv")["rows"] == 4
    frame = pd.read_csv(io.StringIO(CLEAN), parse_dates=["decision_date"]).set_index("market_id")
    assert read_panel(frame, ReadSettings()).fingerprint() == panel.fingerprint()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        "Exported panel\n\n" + CLEAN.replace("\nb", "\n\nb"),
        CLEAN.replace("2026-01-13", "13/01/2026").replace("2026-01-14", "14/01/2026"),
        CLEAN.replace("market_id,decision_date", "Market ID,DECISION DATE"),
        CLEAN.replace(",No,0.", ",NO ,0."),
        CLEAN.replace("winning_label", "result"),
        CLEAN.replace("winning_label", "won").replace("No,No", "No,TRUE").replace("No,Yes", "No,"),
        CLEAN + CLEAN.splitlines()[2],
        "\n".join([CLEAN.splitlines()[0], *CLEAN.splitlines()[:0:-1]]),
        CLEAN.replace("0.4,", "40,").replace("0.6,", "60,").replace(",0.", ","),
        CLEAN.replace("0.4,", "40%,").replace("0.6,", "60%,"),
    ],
)
def test_other_spellings_read_the_same(text):
    assert read(text).fingerprint() == read(CLEAN).fingerprint()


def test_decimal_odds_are_offers_that_cannot_be_laid_without_lay_odds():
    text = "race,day,horse,status,offer,against,money\n1,2026-01-05,a,WINNER,2.5,2.6,40\n1,2026-01-05,b,LOSER,1.6,,\n"
    columns = {"market": "race", "time": "day", "bin": "horse", "won": "status"}
    bookmaker = read(text, read={"columns": columns | {"price": "offer"}})
    assert (bookmaker.quotes.ask.tolist(), bookmaker.quotes.bid.tolist()) == ([0.4, 0.625], [0, 0])
    assert bookmaker.fair_price.sum() == pytest.approx(1)
    exchange = read(
        text, read={"columns": columns | {"back": "offer", "lay": "against", "ask_size": "money"}}
    )
    assert (exchange.quotes.bid.tolist(), exchange.quotes.ask_size[0]) == ([1 / 2.6, 0], 100)


@pytest.mark.parametrize(
    ("winner", "payouts"),
    [
        ("b", [0, 1, 0]),
        ("A|c", [0.5, 0, 0.5]),
        ("VOID", [VOID] * 3),
        ("split", [1 / 3] * 3),
        ("", [np.nan] * 3),
    ],
)
def test_results_by_the_winners_name(winner, payouts):
    text = "market,date,bin,winner,price\n" + "".join(
        f"m,2026-01-05,{label},{winner},0.3\n" for label in "cab"
    )
    np.testing.assert_array_equal(read(text).payout, payouts)


def test_an_ask_alone_is_the_price_and_gives_no_way_to_buy_no():
    quotes = read(CLEAN.replace("market_price", "ask")).quotes
    assert (quotes.price.tolist(), quotes.bid.max()) == ([0.6, 0.4, 0.75, 0.25], 0)


def test_markets_of_one_event_are_grouped():
    panel = read(
        "event_id,market_id,date,price,won\n7,a,2026-01-05,0.3,1\n7,b,2026-01-05,0.5,1\n8,c,2026-01-05,0.5,0\n"
    )
    assert panel.contracts.group.tolist() == [0, 0, 1] and "same event_id count as one" in panel.notes[-1]


@pytest.mark.parametrize("settled", ["2026-01-07", "46029", "20260107", "2026-01-07 00:00:00", "1767744000"])
def test_a_settlement_date_means_the_end_of_that_day_in_any_spelling(settled):
    panel = read(f"market,date,price,won,settled\na,2026-01-05,0.5,1,{settled}\n")
    assert panel.contracts.settled.tolist() == [pd.Timestamp("2026-01-07 23:59:59").value]
    assert "no settlement time" in read("market,date,price,won,settled\na,2026-01-05,0.5,1,True\n").notes[-1]


def test_labels_match_by_identity():
    frame = pd.DataFrame({"market": "m", "date": "2026-01-05", "bin": [1, 2], "winner": 2.0, "price": 0.5})
    assert read_panel(frame, ReadSettings()).payout.tolist() == [0, 1]
    assert read_panel(frame.assign(bin=["<5", ">5"], winner=">5"), ReadSettings()).payout.tolist() == [0, 1]
    assert read_panel(frame.head(1).assign(bin="YES", winner="no"), ReadSettings()).payout.tolist() == [0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace(",No,0.", ",Nope,0."),
            "line 3, column 'winning_label': 'Nope' is not a bin of any market",
        ),
        ("market,date,price,winner\na,2026-01-05,0.5,high\n", "no column names the bins"),
        (FOOTBALL.replace("HomeTeam", "HomeTem"), "did you mean 'HomeTem'"),
        (CLEAN.replace("No,No", "No,Yes"), "contradicts this market's winner"),
        (CLEAN.replace("0.75", "7.5"), "line 5, column 'market_price': 7.5 is not a price from 0 to 1"),
        (CLEAN.replace("0.75", "abc"), "line 5, column 'market_price': 'abc' is not a number"),
        (CLEAN + "a,2026-01-13,No,No,0.7,2.5", "line 6 and .* line 3 quote 'a', bin 'no', at the same time"),
        (CLEAN.replace("\nb,", "\n,", 1), "line 4, column 'market_id': a blank"),
        (CLEAN.replace("market_price", "cost"), r'no column gives a price.*as price = "its name"'),
        ("market,date,price,won\na,2026-01-05,2.5,1\nb,2026-01-05,14,0\n", "could be cents or decimal odds"),
        ("market,date,price,won\na,2026-01-05,0.5,1\nb,2026-01-05,0.4,Lakers\n", "'Lakers' is not a result"),
        (
            "market,date,bin,price,won\n"
            + "".join(f"{m},2026-01-05,{b},0.5,1\n" for m in "abc" for b in "xy"),
            "too many for dead heats",
        ),
    ],
)
def test_faults_are_named_with_their_place(text, message):
    with pytest.raises(tt.DataError, match=message):
        read(text)


HISTORY = """event,bin,time,close_time,price,won
e,a,2026-01-05T08:59:00Z,2026-01-05T14:00:00Z,0.1,1
e,b,2026-01-05T09:30:07Z,2026-01-05T14:00:00Z,0.2,0
e,a,2026-01-05T11:59:58Z,2026-01-05T14:00:00Z,0.3,1
e,a,2026-01-05T12:00:01Z,2026-01-05T14:00:00Z,0.4,1
e,b,2026-01-05T13:10:00Z,2026-01-05T14:00:00Z,0.5,0
e,a,2026-01-05T14:30:00Z,2026-01-05T14:00:00Z,0.99,1
"""


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"decide_at": "2h before close"}, [("12:00", 0.3)]),
        ({"decide_at": "12:00", "max_age": "3h"}, [("12:00", 0.3), ("12:00", 0.2)]),
        ({"decide_at": ["every 2h", "10:00"]}, [("10:00", 0.1), ("10:00", 0.2), ("12:00", 0.3)]),
        ({"decide_at": "55min before close"}, [("13:05", 0.4)]),
    ],
)
def test_decisions_take_each_bins_latest_earlier_quote_that_is_not_stale(settings, expected):
    panel = read(HISTORY, **settings)
    assert [
        (time[-5:], price) for time, price in zip(times(panel), panel.quotes.price, strict=True)
    ] == expected
    assert "1 quotes come after their market closed" in panel.notes[0]


def test_settlement_waits_for_the_close_the_last_quote_and_any_delay():
    settled = read(HISTORY, decide_at="10:00", settle_after="1d").contracts.settled
    assert pd.Timestamp(settled[0]) == pd.Timestamp("2026-01-06 14:30")


def test_football_files_offer_only_what_was_known_when_the_odds_were_taken():
    early = read(FOOTBALL, "cp1252")
    assert early.feature_names[:-4] == ("is_home", "is_draw", "B365", "VC")
    assert (early.quotes.ask[:3].tolist(), early.payout.tolist()) == (
        [0.25, 1 / 3.2, 0.5],
        [0, 0, 1, 0, 1, 0],
    )
    assert set(times(early)) == {
        "2020-08-14T00:00"
    }  # the Friday before, so Saturday teaches nothing for Monday
    closing = read(FOOTBALL, "utf-8-sig", read={"book": "psc"})
    assert closing.contracts.names[2] == "2020-08-15 Alaves v Köln: H"
    assert closing.feature_names[-5] == "PSC" and times(closing)[-1] == "2020-08-19T00:00"
    assert times(read(FOOTBALL, read={"book": "VC"}))[-1] == "2020-08-18T00:00"
    for name in ("FTHG", "HS", "PSC"):
        with pytest.raises(tt.DataError, match=f"'{name}' is not known when B365's odds are taken"):
            read(FOOTBALL, features=["VC", name])
    with pytest.raises(tt.DataError, match="did you mean 'B365'"):
        read(FOOTBALL, read={"book": "bet365"})


@pytest.mark.parametrize(
    ("files", "settings", "markets", "split"),
    [
        ("polymarket/temperature_*", {"decide_at": "every 12h", "settle_after": "1d"}, 320, 0),
        ("polymarket/binary_forecastbench.csv.gz", {"min_train_rows": 100}, 537, 0),
        ("kalshi/btc_hourly_ranges.csv.gz", {"costs": {"fee_curve": "kalshi"}}, 259, 0),
        ("football/E0_0*", {}, 3040, 0),
        ("betfair_tables/A-League*", {"costs": {"commission": 0.05}}, 997, 0),
        ("betfair_tables/AFL*", {"costs": {"commission": 0.05}}, 1206, 11),
        ("betfair_tables/ANZ*", {"costs": {"commission": 0.07}}, 2790, 7),
    ],
)
@pytest.mark.slow
def test_studies_on_real_markets(shared_data, files, settings, markets, split):
    source = str(shared_data / "markets" / files)
    assert tt.check_data(source, **settings)["markets"] == markets
    result = quick_tune("price_bias", source, space={"penalty": 10.0}, policy={"min_edge": -0.05}, **settings)
    assert result.audit.leaks.clean and result.metrics["trades"] > 20
    assert result.holdout["brier"] == pytest.approx(result.holdout["market_brier"], rel=0.15)
    assert (f"{split} markets had a dead heat or a split result." in result.notes) == (split > 0)


@pytest.mark.slow
def test_the_manuals_studies_read_real_markets(shared_data):
    for study in studies():
        result = tt.backtest(
            **study | {"data": str(shared_data / "markets" / study["data"])}, search_only=True
        )
        assert result.metrics["brier"] == pytest.approx(result.metrics["market_brier"], rel=0.1)
