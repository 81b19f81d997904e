"""Each program here computes its own expected values, on the processor."""

import random

import pytest

from generated_programs import program
from support import DATA, emulate, write

GPUS = ("gfx942", "gfx90a", "gfx950")
# Clang 22 makes one v_dot4 of a * b + c * (d * e), in which c is added and not multiplied.
MISCOMPILED = {3}


@pytest.mark.thorough(beyond=2)
@pytest.mark.parametrize("seed", sorted({*range(60)} - MISCOMPILED))
def test_generated_functions_give_the_same_bits(tmp_path, seed):
    source = write(tmp_path / "generated.hip", program(random.Random(seed), count=40))
    answer = emulate(source, arch=GPUS[seed % 3])
    assert (answer["verdict"], answer["output"]) == ("passed", ""), answer["summary"]
    assert len(answer["launches"]) == 40


@pytest.mark.parametrize("arch", GPUS)
def test_matrices_shuffles_atomics_and_buffers_do_what_the_guides_say(arch):
    answer = emulate(DATA / "between_lanes.hip", arch=arch)
    assert (answer["verdict"], answer["output"]) == ("passed", ""), answer["summary"]
    assert "not_run" not in answer
    assert sum(row["counts"]["matrix"] for row in answer["launches"]) >= 8
