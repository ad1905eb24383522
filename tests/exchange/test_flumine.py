import numpy as np
import pytest

from tests.exchange.peer import FILES, compare


@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
def test_scripted_bets_settle_as_in_flumine_but_for_the_listed_rules(shared_data, file):
    flumine, (with_its_rules, with_ours), ours = compare(shared_data / "exchange" / file)
    assert np.count_nonzero(ours) >= 15
    assert flumine == pytest.approx(with_its_rules, abs=1e-6)
    assert ours == pytest.approx(with_ours, abs=1e-6)
