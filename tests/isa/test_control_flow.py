import random
import re

import pytest

from kernel_usage.isa.control_flow import MAX_LOOP_DEPTH, Jump, build_control_flow
from kernel_usage.parse.amd.assembly import amd_function, function_texts, parse_assembly
from support import DATA, HIP, compile_device, need, run

ARCHS = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
# With so few bits for a branch's distance, nearly every branch becomes a long one.
LONG_BRANCHES = ["-mllvm", "-amdgpu-s-branch-bits=5"]


def depths_in_comments(function):
    """The loop depth of each instruction but the branches, as the compiler's comments state it.

    The compiler counts a loop's last branch, which leaves the loop, as a part of it.
    """
    depths = []
    for block in re.split(r"(?m)^(?=\.LBB|; %bb\.)", function.partition(".Lfunc_end")[0]):
        stated = re.search(r"(?:Loop Header:|in Loop: Header=\S+) Depth=(\d+)", block)
        count = len(re.findall(r"(?m)^\t(?!s_branch|s_cbranch)[a-z]", block))
        depths += [int(stated[1]) if stated else 0] * count
    return depths


def depths_in_graph(function):
    instructions = amd_function(function).instructions
    counted = [one for one in instructions if not re.match("s_c?branch|.*:$", one.text)]
    return [one.loop_depth for one in counted]


def without_comments(text):
    return re.sub(r"[ \t]*;.*", "", text)


@pytest.mark.parametrize("flags", [[], LONG_BRANCHES], ids=["short", "long"])
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("compiler", ["clang++-19", "clang++-22"])
def test_loop_depths_are_the_compilers_with_or_without_comments(compiler, arch, flags, tmp_path):
    compile_device(
        DATA / "loops.hip", tmp_path / "k.s", *flags, compiler=[need(compiler)], arch=arch
    )
    text = (tmp_path / "k.s").read_text()
    assert ("post_getpc" in text) == bool(flags)
    expected = {name: depths_in_comments(body) for name, body in function_texts(text).items()}
    assert (max(expected["straight"]), max(expected["nested"])) == (0, 3)
    for form in (text, without_comments(text)):
        found = {name: depths_in_graph(body) for name, body in function_texts(form).items()}
        assert found == expected


@pytest.mark.parametrize("flags", [[], LONG_BRANCHES], ids=["short", "long"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_a_disassembly_has_the_loops_and_mix_of_its_assembly(arch, flags, clang, tmp_path):
    source = DATA / "loops.hip"
    compile_device(source, tmp_path / "k.s", *flags, compiler=[clang], arch=arch)
    device = ["--cuda-device-only", "--no-gpu-bundle-output", f"--offload-arch={arch}", "-c"]
    run(clang, *HIP, *device, *flags, source, "-o", tmp_path / "k.co")
    listing = run(need("llvm-objdump-22"), "-d", tmp_path / "k.co").stdout
    text = (tmp_path / "k.s").read_text()
    expected = {name: depths_in_comments(body) for name, body in function_texts(text).items()}
    found = {name: depths_in_graph(body) for name, body in function_texts(listing).items()}
    assert found == expected
    kernels = [{k.kernel: k.code["mix"] for k in parse_assembly(form)} for form in (text, listing)]
    assert kernels[0].keys() == kernels[1].keys()
    assert kernels[0]["nested"] == kernels[1]["nested"]


def test_hand_written_labels_and_numbered_ones():
    function = amd_function(
        """k:
        s_mov_b32 s0, 0
        outer: s_mov_b32 s1, 0
        1:
          s_add_u32 s1, s1, 1
          s_cbranch_scc1 1f
          s_branch 1b
        1:
          s_cbranch_scc0 outer
          s_endpgm
        """
    )
    assert [one.loop_depth for one in function.instructions] == [0, 1, 2, 2, 2, 1, 0]
    assert [block.successors for block in function.flow.blocks] == [
        [1],
        [2],
        [3, 4],
        [2],
        [5, 1],
        [],
    ]


def test_a_backward_branch_that_closes_no_cycle_is_no_loop():
    text = "k:\ns_branch late\nearly:\ns_endpgm\nlate:\ns_branch early\n"
    assert amd_function(text).flow.loops == []


def structured_program(chance, depth=0):
    """Random nested loops and ifs: each instruction's depth, with a jump by distance or None."""
    program = []
    for _ in range(chance.randint(1, 3)):
        shape = chance.choice(["plain", "if", "loop"]) if depth < 4 else "plain"
        if shape == "loop":
            body = [(depth + 1, None), *structured_program(chance, depth + 1)]
            program += [*body, (depth + 1, -len(body))]
        elif shape == "if":
            body = [(depth, None)] * chance.randint(1, 3)
            program += [(depth, len(body) + 1), *body, (depth, None)]
        else:
            program.append((depth, None))
    return program


@pytest.mark.parametrize("seed", range(40))
def test_depths_follow_the_nesting_wherever_the_blocks_are_laid_out(seed):
    chance = random.Random(seed)
    program = [(0, None), *structured_program(chance), (0, None)]
    # Each instruction gets a jump to its successor, so that they can be put in any order.
    order = [0, *chance.sample(range(1, len(program)), len(program) - 1)]
    place = {original: 2 * position for position, original in enumerate(order)}
    jumps = {}
    for original, (_, distance) in enumerate(program):
        if distance:
            jumps[place[original]] = Jump(place[original + distance], may_go_on=True)
        jumps[place[original] + 1] = Jump(place.get(original + 1))
    depths = build_control_flow(2 * len(program), jumps).loop_depths()
    assert [depths[place[index]] for index in range(len(program))] == [d for d, _ in program]


@pytest.mark.parametrize("seed", range(40))
def test_in_any_graph_a_block_is_in_a_loop_just_if_it_can_reach_itself(seed):
    chance = random.Random(seed)
    jumps = {
        index: Jump(chance.randrange(30), may_go_on=chance.random() < 0.6)
        for index in chance.sample(range(30), 8)
    }
    blocks = build_control_flow(30, jumps).blocks
    for number, block in enumerate(blocks):
        reached = list(block.successors)
        for other in reached:
            reached += [n for n in blocks[other].successors if n not in reached]
        assert (block.loop_depth > 0) == (number in reached)
        assert all(number in blocks[n].predecessors for n in block.successors)


def test_the_cases_of_a_jump_table_stay_in_their_loop():
    jumps = {1: Jump(is_indirect=True), 2: Jump(4), 3: Jump(4), 4: Jump(1, may_go_on=True)}
    assert build_control_flow(6, jumps).loop_depths() == [0, 1, 1, 1, 1, 0]


def test_nesting_beyond_the_limit_counts_as_the_limit():
    size = 10_000
    jumps = {size - 1 - head: Jump(head, may_go_on=True) for head in range(size // 2)}
    assert max(build_control_flow(size, jumps).loop_depths()) == MAX_LOOP_DEPTH
