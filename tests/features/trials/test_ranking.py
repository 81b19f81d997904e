"""The order of candidates, on problems whose answer can be worked out by hand."""

import pytest

from kernel_usage.features.trials.answer import CandidateRow
from kernel_usage.features.trials.ranking import by_rank
from kernel_usage.model.errors import UsageError
from support import analyze, call


@pytest.fixture
def gemm(project):
    source = analyze(project, str(project / "example/gemm/gemm_xdl.cpp"))["run_id"]
    return {"source": source, "match": "Tile=128x128x16"}


def test_a_small_problem_wants_a_small_tile_and_a_large_one_a_large_tile(gemm):
    def ranked(**more):
        rows = call("try_edit", **gemm, set=["M=256", "M=32"], **more)["candidates"]
        assert [row["rank"] for row in rows] == [1, 2]
        assert rows[0]["likely_speedup"] > rows[1]["likely_speedup"]
        return rows

    assert ranked()[0]["candidate"] == "M=256"
    best, worst = ranked(problem="M=32 N=4096 K=4096")
    assert best["candidate"] == "M=32"
    assert best["likely_speedup"] > 1 > worst["likely_speedup"]
    assert (
        "32 tiles in 1 round (89% of the compute units idle, 88% padding)" in worst["speed_reason"]
    )


def test_remedies_for_a_kernel_that_does_not_spill_look_for_a_faster_tile(gemm):
    answer = call("try_edit", **gemm, remedies=True, problem="M=32 N=4096 K=4096")
    best = answer["candidates"][0]
    assert (best["meets"], best["likely_speedup"] > 1) == (True, True)
    assert "sequence<" in best["patch"] or "GEMM_TILE_M 64" in best["patch"]


def test_a_problem_that_cannot_be_read_is_refused(gemm):
    for problem in ("4096", "M=1 N=2", "M=0 N=1 K=1", "M=1 M=2 N=1 K=1", "M=1 N=1 K=1 Q=1"):
        with pytest.raises(UsageError, match="is no `problem`"):
            call("try_edit", **gemm, problem=problem)


def test_a_candidate_whose_speed_cannot_be_told_does_not_unsettle_the_others():
    common = {"candidate": "", "outcome": "changed", "no_effect": False, "detail": ""}
    rows = [CandidateRow(**common, likely_speedup=ratio) for ratio in (0.7, None, 1.3)]
    assert by_rank(rows) == [2, 0, 1]
