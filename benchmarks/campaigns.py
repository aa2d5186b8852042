"""Coverage over all the inputs' ranges after the demo's campaign, whose later fine runs crowd into a match's region.

python benchmarks/campaigns.py --seeds 1 3 5 7 9
"""

import argparse
import warnings

import pandas as pd

import finecast as fc
from finecast.demo import make_runs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 3, 5, 7, 9])
    warnings.simplefilter("ignore", fc.FinecastWarning)
    rows = {}
    for seed in parser.parse_args().seeds:
        campaign, test, _ = make_runs(800, 24, 60, seed, lambda _: None)
        coverage = 100 * fc.diagnose(campaign.fit(), test)["coverage"]
        rows[seed] = {"coverage": coverage.mean().item(), "the least for an output": coverage.min().item()}
    print(pd.DataFrame(rows).T.round(1).to_string())
