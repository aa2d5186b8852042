import os

import matplotlib
import pytest
from hypothesis import settings

os.environ["FINECAST_QUIET"] = "1"
matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="module", params=["bayes_linear", pytest.param("full_bayes", marks=pytest.mark.whole)])
def method(request):
    return request.param
