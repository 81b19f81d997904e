"""A target in the shape of classic CK: an instance list, a device class and a gridwise kernel."""

from support import append, write

GEMM = """#pragma once
#include "mini_tile/launch.hpp"

namespace classic {
using mini_tile::sequence;

enum struct Padding { None, Rows = 4, Both };

template <typename A, int B, int C, int D, typename E, Padding F, bool G>
struct Gridwise;

namespace other {
template <typename Wrong, int Not, int These, int Names, typename At, Padding All, bool Ever>
struct Gridwise {};
} // namespace other

template <typename DataType,
          int BlockSize, // threads, <= 1024
          int MPerBlock,
          int NPerBlock /* , int Commented */,
          typename Cluster,
          Padding Spec  = Padding::None,
          bool kPrefetch_ = (BlockSize > 64)>
struct Gridwise
{
    static constexpr int kFloats = MPerBlock * NPerBlock / 16;
};

template <typename GridwiseGemm, typename Unused, bool OtherOverload>
__global__ void kernel_gemm(mini_tile::Arguments a, Unused);

template <typename GridwiseGemm, bool HasMainLoop>
__global__ void
#if 1
    __attribute__((amdgpu_flat_work_group_size(1, 256)))
#endif
    kernel_gemm(mini_tile::Arguments a)
{
    __shared__ float tile[GridwiseGemm::kFloats];
    tile[mini_tile::lane()] = a.in[0];
    __builtin_amdgcn_s_barrier();
    a.out[0] = tile[a.count] + HasMainLoop;
}

template <Padding Spec, typename DataType, int BlockSize, int MPerBlock, int NPerBlock,
          typename Cluster, bool kPrefetch = true>
struct DeviceGemm
{
    using Grid = Gridwise<DataType, BlockSize, MPerBlock, NPerBlock, Cluster, Spec, kPrefetch>;
    static void add(void** out)
    {
        out[0] = (void*)kernel_gemm<Grid, true>;
        out[1] = (void*)kernel_gemm<Grid, false>;
    }
};

template <typename... Instances>
struct List
{
    static void add(void** out) { (Instances::add(out), ...); }
};
} // namespace classic
"""
INSTANCES = """#include "gemm.hpp"

namespace classic {
template <int... Is>
using S = sequence<Is...>;
static constexpr auto Padded = Padding::Both;

template <Padding Spec>
using unused_instances = List<
    DeviceGemm<  Spec, float, 256, 128, 128, S<4, 64, 1>>>;

template <Padding Spec>
using used_instances = List<
    //########| Spec|  Type| Block| MPer| NPer| Cluster|
    DeviceGemm<  Spec, float, 256, 128, 128, S<4, 64, 1>>, // first
    // DeviceGemm<Spec, float, 128, 64, 128, S<4, 32, 1>>,
    DeviceGemm<  Spec, float, 128,  64, 128, S<4, 32, 1>>, // second
    DeviceGemm<Padded, float, 128, 128,  64, S<4, 32, 1>>, // third
    DeviceGemm<Padded, float, 128, 128,  64, S<4, 32, 1>, false>>; // fourth
} // namespace classic
"""
UNIT = """#include "instances.hpp"

void add(void** out) { classic::used_instances<classic::Padding::None>::add(out); }
"""


def add_classic(project):
    """Adds the target `classic`, with four rows of two kernels each, and returns its folder."""
    folder = project / "classic"
    write(folder / "gemm.hpp", GEMM)
    write(folder / "instances.hpp", INSTANCES)
    write(folder / "unit.cpp", UNIT)
    cmake = "add_library(classic OBJECT unit.cpp)\ncompile_for_gpu(classic unit.cpp)\n"
    write(folder / "CMakeLists.txt", cmake)
    append(project / "CMakeLists.txt", "add_subdirectory(classic)")
    return folder


def row_marked(word):
    """`file:line` of the row that has this word in its comment."""
    (line,) = (n for n, text in enumerate(INSTANCES.splitlines(), 1) if text.endswith(f"// {word}"))
    return f"classic/instances.hpp:{line}"
