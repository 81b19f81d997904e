import random

import pytest
from scipy.stats import wilcoxon

from kernel_usage.features.compare.significance import signed_rank_p_value


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_scipy(seed):
    chance = random.Random(seed)
    differences = [
        round(chance.gauss(0.5, 1), 1 + seed % 2 * 5) for _ in range(chance.randint(3, 9))
    ]
    assert signed_rank_p_value(differences) == pytest.approx(wilcoxon(differences).pvalue)
