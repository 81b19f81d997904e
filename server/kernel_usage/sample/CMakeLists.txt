# A small project with the shape of Composable Kernel. Its kernels are only ever compiled.
cmake_minimum_required(VERSION 3.21)
project(mini_tile LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
include(cmake/gpu_targets.cmake)
include_directories(include)

add_subdirectory(library)
add_subdirectory(example/attention)
add_subdirectory(example/gemm)
