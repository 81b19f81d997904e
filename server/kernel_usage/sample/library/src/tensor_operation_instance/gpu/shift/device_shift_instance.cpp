#include "mini_tile/launch.hpp"

namespace mini_tile {
__global__ void shift(Arguments a) { a.out[lane()] = a.in[lane()] + a.count; }
} // namespace mini_tile
