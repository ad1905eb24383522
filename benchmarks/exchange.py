"""Reading and replaying 62,991 Betfair updates, beside betfairlightweight and flumine.

Both simulators run the built-in RSI strategy with the same ten parameter sets. In flumine it is written in
plain Python and places flumine's own orders; its bets differ a little, since its matching rules do. A user's
own step follows, written for each in the same way.
"""

import bz2
import math
import os
import statistics
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import betfairlightweight
from flumine.order.order import OrderStatus

import truetune
from benchmarks._streams import ten_races
from benchmarks._tools import command, in_own_process, real_data, show
from tests.exchange.peer import Unlimited, simulate
from truetune.core.clock import Window
from truetune.core.venue import StrategySpec
from truetune.venues.exchange.builtins import CLOSE_OUT, MAX_SPREAD, exchange_rsi
from truetune.venues.exchange.reading.reader import read_streams
from truetune.venues.exchange.venue import ExchangeVenue

DEFAULTS = ExchangeVenue({}, None, StrategySpec(exchange_rsi)).strategy().space.untuned
SETS = [{**DEFAULTS, "rsi_window": 1.0 + turn, "stake_exp_pct": 10.0} for turn in range(10)]
EXPOSURE, MAX_GAP = 100, 120


def kept(windows, period):
    return math.exp(-windows / period) if period else 0.0


class Rsi(Unlimited):
    """The built-in strategy. It hedges runner by runner at the best price, which is less work than ours does."""

    def __init__(self, streams, name, params):
        super().__init__(streams, name)
        self.p, self.last = SimpleNamespace(**params), -math.inf

    def process_new_market(self, market, book):
        self.last, self.bets = -math.inf, defaultdict(list)

    def process_market_book(self, market, book):
        p, time = self.p, book.publish_time_epoch / 1000
        if time - self.last > MAX_GAP:
            self.since, self.price_windows, self.volume_windows, self.hedged_at = time, 0, 0, -1
            self.state = defaultdict(
                lambda: SimpleNamespace(rsi=50, up=0, down=0, price=None, volume=None, activity=0)
            )
        self.last, now = time, time - self.since
        if now >= self.volume_windows * p.volume_window:
            windows = max(int(now / p.volume_window) + 1 - self.volume_windows, 1)
            self.volume_windows += windows
            weight = kept(windows, p.activity_smooth_period)
            for runner in book.runners:
                own, volume = (
                    self.state[runner.selection_id],
                    sum(each["size"] for each in runner.ex.traded_volume),
                )
                rate = 0 if own.volume is None else max(volume - own.volume, 0) / (windows * p.volume_window)
                own.activity, own.volume = weight * own.activity + (1 - weight) * rate, volume
        closing = market.seconds_to_start <= CLOSE_OUT and not book.inplay
        if closing and book.status == "OPEN" and now >= self.hedged_at + 1:
            self.hedged_at = now
            for runner in book.runners:
                self.hedge(market, runner)
        if now >= self.price_windows * p.rsi_window:
            windows = max(int(now / p.rsi_window) + 1 - self.price_windows, 1)
            self.price_windows += windows
            may_bet = (
                not closing and book.status == "OPEN" and now >= p.rsi_window * max(p.rsi_num_windows, 1)
            )
            for runner in book.runners:
                self.follow(market, runner, windows, may_bet)

    def follow(self, market, runner, windows, may_bet):
        p, own, offers = self.p, self.state[runner.selection_id], runner.ex
        if not (offers.available_to_back and offers.available_to_lay):
            return
        back, lay = offers.available_to_back[0]["price"], offers.available_to_lay[0]["price"]
        if lay > back * (1 + MAX_SPREAD):
            return
        mid, weight, smooth = (
            (back + lay) / 2,
            kept(windows, p.rsi_num_windows),
            kept(windows, p.rsi_smooth_period),
        )
        move, own.price = mid - (own.price or mid), mid
        own.up, own.down = weight * own.up + max(move, 0), weight * own.down + max(-move, 0)
        raw = 100 * own.up / (own.up + own.down) if own.up + own.down > 1e-9 else 50
        own.rsi = rsi = smooth * own.rsi + (1 - smooth) * raw
        if not may_bet or (swing := self.swing(runner)) is None:
            return
        backing = rsi > p.rsi_overbought
        if abs(swing) > lay / 2:
            if (rsi <= (p.rsi_overbought + p.rsi_oversold) / 2) == (swing > 0):
                self.hedge(market, runner)
        elif backing != (rsi < p.rsi_oversold) and own.activity >= p.activity_threshold:
            depth = (
                (rsi - p.rsi_overbought) / (100 - p.rsi_overbought) if backing else 1 - rsi / p.rsi_oversold
            )
            risked = EXPOSURE * p.stake_exp_pct / 100 * (1 - p.stake_variability / 100 * (1 - depth))
            stake = risked if backing else risked / (lay - 1)
            rank = 1 + sum(other.activity > own.activity for other in self.state.values())
            if stake >= 1 and rank <= p.activity_rank_threshold:
                self.take(market, runner, backing, back if backing else lay, stake)

    def swing(self, runner):
        """None while a bet is on its way."""
        bets = self.bets[runner.selection_id]
        if bets and not bets[-1].complete:
            return None
        return sum(
            bet.size_matched * bet.average_price_matched * (1 if bet.side == "BACK" else -1) for bet in bets
        )

    def hedge(self, market, runner):
        swing = self.swing(runner) or 0
        offers = runner.ex.available_to_lay if swing > 0 else runner.ex.available_to_back
        if offers and abs(swing) > offers[0]["price"] / 2:
            self.take(market, runner, swing < 0, offers[0]["price"], max(abs(swing) / offers[0]["price"], 1))

    def take(self, market, runner, backing, price, stake):
        terms = {"time_in_force": "FILL_OR_KILL", "min_fill_size": 0.01}
        order = self.send(
            market, runner.selection_id, "BACK" if backing else "LAY", price, round(stake, 2), **terms
        )
        self.bets[runner.selection_id].append(order)


@truetune.exchange_step(runner_state={"sent": 0})
def weight_of_money(market, state, ratio=3.0, wait=5.0):
    """A user's own step, on which nothing was tuned: join the queue on the heavy side, and cancel after a wait."""
    if not (market.is_open and 0 < market.to_start < 600):
        return
    for runner in market.runners:
        if runner.unmatched:
            if market.time > state.sent[runner.index] + wait:
                market.cancel(runner)
        elif market.time > state.sent[runner.index] + 60:
            backers = runner.lay_offer(0)[1] + runner.lay_offer(1)[1]
            if backers > ratio * (runner.back_offer(0)[1] + runner.back_offer(1)[1]):
                state.sent[runner.index] = market.time
                market.back(runner, runner.best_lay, 2)


class WeightOfMoney(Unlimited):
    def __init__(self, streams, name, params):
        super().__init__(streams, name)
        self.p, self.sent, self.last = SimpleNamespace(**params), defaultdict(float), {}

    def process_market_book(self, market, book):
        if not (book.status == "OPEN" and 0 < market.seconds_to_start < 600):
            return
        now = book.publish_time_epoch / 1000
        for runner in book.runners:
            key, offers = runner.selection_id, runner.ex
            if (order := self.last.get(key)) and not order.complete:
                if now > self.sent[key] + self.p.wait and order.status == OrderStatus.EXECUTABLE:
                    market.cancel_order(order)
            elif now > self.sent[key] + 60:
                backers = sum(each["size"] for each in offers.available_to_lay[:2])
                if backers > self.p.ratio * sum(each["size"] for each in offers.available_to_back[:2]):
                    self.sent[key] = now
                    self.last[key] = self.send(market, key, "BACK", offers.available_to_lay[0]["price"], 2)


OWN_SETS = [{"ratio": 2.0 + turn / 2, "wait": 5.0 + turn} for turn in range(10)]


def timed(work, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def first_reading(folder):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRUETUNE_CACHE"] = cache
        try:
            return read_streams(folder).lines
        finally:
            del os.environ["TRUETUNE_CACHE"]


def peer_reading(folder):
    """Its dict mode. It opens only plain files, so packed ones are unpacked first."""
    client, books = betfairlightweight.APIClient("none", "none", app_key="none"), 0
    with tempfile.NamedTemporaryFile() as plain:
        for path in folder.iterdir():
            if path.suffix == ".bz2":
                Path(plain.name).write_bytes(bz2.decompress(path.read_bytes()))
                path = plain.name
            listener = betfairlightweight.StreamListener(max_latency=None, lightweight=True, update_clk=False)
            stream = client.streaming.create_historical_generator_stream(
                file_path=str(path), listener=listener
            )
            books += sum(1 for _ in stream.get_generator()())
    return books


def reading(packed, plain):
    rows = []
    for name, folder in (("bz2", packed), ("plain", plain)):
        peer, books = timed(lambda: peer_reading(folder), 3)  # noqa: B023
        ours, lines = timed(lambda: first_reading(folder), 3)  # noqa: B023
        assert books == lines == 62_991
        read_streams(folder)
        again = timed(lambda: read_streams(folder), 3)[0]  # noqa: B023
        rows.append((name, f"{peer:.2f} s", f"{ours:.2f} s", f"{peer / ours:.1f}x", f"{again * 1e3:.0f} ms"))
    show(("Files", "betfairlightweight", "truetune, first", "Ratio", "truetune, cached"), rows)


def replaying(plain, step, peer_class, all_sets):
    def in_flumine(sets):
        peers = simulate(
            sorted(plain.iterdir()),
            lambda streams: [peer_class(streams, str(n), each) for n, each in enumerate(sets)],
        )
        return sum(order.size_matched > 0 for peer in peers for order in peer.orders)

    venue = ExchangeVenue({}, None, StrategySpec(step))
    strategy, data = venue.strategy(), venue.load(plain)

    def in_ours(sets):
        return int(strategy.run(data, sets, Window(0, 10)).figures["trades"].sum())

    in_ours(all_sets)
    rows = []
    for name, sets in (("one set", all_sets[:1]), ("ten sets a pass", all_sets)):
        (peer, peer_bets), (ours, bets) = timed(lambda: in_flumine(sets)), timed(lambda: in_ours(sets), 21)  # noqa: B023
        each = f"{peer / len(sets):.2f} s", f"{ours / len(sets) * 1e3:.2f} ms"
        rows.append((name, *each, f"{peer / ours:,.0f}x", f"{peer_bets:,} and {bets:,}"))
    show((f"{step.__name__}: per set, one core", "flumine", "truetune", "Ratio", "Bets matched"), rows)


def large(archive):
    return timed(lambda: first_reading(archive))


def searching(packed):
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(
            f'strategy = "exchange_rsi"\ndata = "{packed}"\nholdout = 0\n[search]\nsampler = "anneal"\ntrials = 3200'
        )
        seconds, result = timed(lambda: truetune.tune(study, progress=False))
        print(
            f"3,200 annealing trials: search {result.searched.seconds:.1f} s, tune() with its audit {seconds:.1f} s"
        )
        print(f"truetune tune: {command('tune', study, cwd=folder)[0]:.1f} s")
        with tarfile.open(Path(folder, "all.tar"), "w") as tar:
            for copy in range(4):
                tar.add(real_data("exchange/PRO"), f"copy {copy}")
        (seconds, lines), megabytes = in_own_process(large, Path(folder, "all.tar"))
        print(f"A tar of {lines:,} updates: first reading {seconds:.1f} s, peak memory {megabytes:.0f} MB")


def main():
    with ten_races() as packed, tempfile.TemporaryDirectory() as plain:
        for path in packed.iterdir():
            Path(plain, path.stem).write_bytes(bz2.decompress(path.read_bytes()))
        reading(packed, Path(plain))
        replaying(Path(plain), exchange_rsi, Rsi, SETS)
        replaying(Path(plain), weight_of_money, WeightOfMoney, OWN_SETS)
        searching(packed)
