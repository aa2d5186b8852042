import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finecast as fc

# Cumming and Goldstein's Table 2. The starred outputs are its well-behaved ones.
TABLE_2 = {
    "W4.pre*": "kx ky P",
    "W1.oilrt*": "kz P FN1",
    "W3.bhp": "kx ky kz P FK",
    "W2.wattot": "kx ky kz P FR2",
    "W3.wct": "kx ky kz P FK FR2",
    "W2.gor": "kx ky P",
    "W4.wct": "kx P FW",
    "G1.gasinjtot*": "kx ky kz P",
    "W2.liqrt*": "kx P FK",
    "W3.gor*": "kx P FK",
    "W2.watrt": "kx ky P",
    "W4.wattot": "kx ky P FY",
    "W4.gor": "kx ky P",
    "W1.oiltot*": "kx ky P",
    "W4.oilrt*": "kx P FK",
}
ACTIVE = {output: names.split() for output, names in TABLE_2.items()}


def as_sets(blocks):
    return {frozenset(block) for block in blocks}


def assert_valid(split, largest):
    assert sorted(split.order) == sorted(split.graph) and max(map(len, split.blocks)) <= largest
    for own in split.active.values():
        assert sum(bool(set(own) & set(block)) for block in split.blocks) <= 1


def test_table_2_gives_the_papers_partition():
    split = fc.partition(ACTIVE)
    assert set(split.border) == {"kx", "ky", "P"} and split.exact and split.inactive == []
    assert as_sets(split.blocks) == as_sets([["kz", "FN1", "FK", "FR2"], ["FW"], ["FY"]])
    assert split.graph.has_edge("kz", "FN1") and not split.graph.has_edge("kx", "FN1")


def test_table_2_with_smaller_blocks_and_fewer_outputs():
    assert set(fc.partition(ACTIVE, max_block=2).border) == {"kx", "ky", "kz", "P"}
    split = fc.partition(ACTIVE, 1, outputs=[name for name in ACTIVE if name.endswith("*")])
    assert set(split.border) == {"kx", "kz", "P"} and as_sets(split.blocks) == as_sets([["ky"], ["FN1"], ["FK"]])
    assert set(split.inactive) == {"FR2", "FW", "FY"}


@given(
    st.lists(st.sets(st.sampled_from("abcdefghi"), min_size=1, max_size=4), min_size=1, max_size=9), st.integers(1, 4)
)
def test_the_border_is_as_small_as_trying_every_set_finds(sets, largest):
    split = fc.partition({f"y{j}": sorted(own) for j, own in enumerate(sets)}, largest)
    assert_valid(split, largest)
    for border in itertools.combinations(split.graph, len(split.border) - 1) if split.border else ():
        rest = split.graph.subgraph(set(split.graph) - set(border))
        assert max(map(len, nx.connected_components(rest))) > largest


def test_a_planted_border_is_found_among_200_inputs():
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in rng.permutation(200)]
    border, blocks = names[:8], np.reshape(names[8:], (48, 4)).tolist()
    active = {f"y{i}.{k}": [*block, *rng.choice(border, 2)] for i, block in enumerate(blocks) for k in range(3)}
    split = fc.partition(active)
    assert set(split.border) == set(border) and as_sets(split.blocks) == as_sets(blocks) and not split.exact


def test_a_dense_graph_gets_a_valid_partition():
    rng = np.random.default_rng(1)
    assert_valid(fc.partition({f"y{j}": [f"x{i}" for i in rng.choice(200, 8)] for j in range(150)}), 4)


def test_a_large_block_is_partitioned_again():
    active = {f"{side}{k}": ["top", side, f"{side}{k}a", f"{side}{k}b"] for side in "LR" for k in range(3)}
    split = fc.partition(active, max_block=7)
    assert split.border == ["top"] and [inner.border for inner in split.inner] == [["L"], ["R"]]
    assert split.inner[0].blocks == [["L0a", "L0b"], ["L1a", "L1b"], ["L2a", "L2b"]]
    assert split.order[:4] == ["top", "L", "L0a", "L0b"]


def test_a_fit_is_partitioned_by_its_trends():
    study = fc.Study(dict.fromkeys("abcdef", (-1, 1)))
    x = study.sample(80)
    study.add_runs(pd.concat([x, pd.DataFrame({"p": x.a + x.b * x.c, "q": x.a**2 + x.d * x.e})], axis=1), "coarse")
    split = fc.partition(fc.fit(study), 2)
    assert (split.border, split.blocks, split.inactive) == (["a"], [["b", "c"], ["d", "e"]], ["f"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_block": 0}, "max_block must be a whole number"),
        ({"outputs": ["W4.pre"]}, "nearest name is 'W4.pre\\*'"),
        ({"inputs": ["kx"]}, "no input 'ky'"),
        ({"outputs": []}, "no output"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fc.partition(ACTIVE, **arguments)
