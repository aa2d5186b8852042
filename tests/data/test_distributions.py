import pandas as pd
import pytest
from scipy import stats

import finecast as fc

PRIORS = {"n": stats.norm(3, 2), "l": stats.lognorm(0.5, scale=10), "b": stats.beta(2, 5)}


@pytest.mark.parametrize("method", ["lhs", "sobol"])
def test_samples_follow_each_inputs_distribution_also_through_a_file(tmp_path, method):
    fc.Study(PRIORS).inputs.to_frame().to_csv(tmp_path / "inputs.csv", index=False)
    points = fc.Study(tmp_path / "inputs.csv").sample(256, method=method)
    for name, prior in PRIORS.items():
        assert stats.kstest(points[name], prior.cdf).statistic < 0.005


@pytest.mark.parametrize("text", ["print('x')", "norm(0, -1)", "poisson(3)", "norm(open('x'))"])
def test_text_that_is_no_continuous_distribution_is_refused_by_name(text):
    with pytest.raises(fc.DataError, match="'k'"):
        fc.Study(pd.DataFrame({"name": ["k"], "low": [0], "high": [1], "distribution": [text]}))
