import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc


def study_of(values):
    study = fc.Study({"x": (0, 1)})
    study.add_runs(pd.DataFrame(values).add_prefix("y").assign(x=np.linspace(0, 1, len(values))), "coarse")
    return study


@given(seed=st.integers(0, 1000), explained=st.floats(0.3, 0.97))
def test_the_choice_is_section_3_1(seed, explained):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 9)) + 0.3 * rng.normal(size=(40, 9))
    R, chosen, partial = np.corrcoef(values.T), [], np.corrcoef(values.T)
    while np.diag(partial).max() > 1 - explained:
        chosen.append(int((partial**2).sum(axis=1).argmax()))
        partial = R - R[:, chosen] @ np.linalg.inv(R[np.ix_(chosen, chosen)]) @ R[chosen]
    screened = fc.screen(study_of(values), explained)
    assert screened["principal"].values.tolist() == [f"y{j}" for j in chosen]
    np.testing.assert_allclose(screened["explained"], 1 - np.diag(partial), atol=1e-9)


def test_constants_copies_and_empty_outputs():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    screened = fc.screen(study_of(np.c_[np.ones(30), a, -3e9 * a, b, np.full(30, np.nan)]), 1)
    assert screened["principal"].values.tolist() == ["y1", "y3"]
    np.testing.assert_allclose(screened["explained"], [1, 1, 1, 1, np.nan])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="at most 1"):
        fc.screen(study_of(np.eye(4)), 94)
    with pytest.raises(fc.DataError, match="at least 3 runs"):
        fc.screen(fc.Study({"x": (0, 1)}))
