import pytest

import truetune as tt
from tests.making import walk

HOSTILE = '</script><img src=x onerror="window.ran=1"><b>[red]%{z}'


@tt.strategy(period=(2, 40), level=(20, 60), label=[HOSTILE, "plain"])
def dip(bars, period=14, level=30, label="plain"):
    return bars.rsi(period + len(label) % 2) < level


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = {HOSTILE: walk(900, 1), "=1+1": walk(900, 2)}
    settings = {"trials": 150, "audit": {"repeats": 19}, "walk_forward": {"windows": 3}, "note": HOSTILE}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRUETUNE_HOME", str(folder / "home"))
        return tt.tune(
            dip, data, out=folder / "run", folder=folder, workers=1, limits={"min_trades": 40}, **settings
        )
