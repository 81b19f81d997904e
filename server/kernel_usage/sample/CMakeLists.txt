# A small project with the shape of Composable Kernel. Only the attention example runs.
cmake_minimum_required(VERSION 3.21)
project(mini_tile LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
include(cmake/gpu_targets.cmake)
include_directories(include)

add_subdirectory(library)
add_subdirectory(example/attention)
add_subdirectory(example/gemm)
add_subdirectory(library/src/tensor_operation_instance/gpu)

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  add_subdirectory(test)
endif()

option(BUILD_CK_TILE_ENGINE "Make one benchmark target for each GEMM kernel" OFF)
if(BUILD_CK_TILE_ENGINE)
  add_subdirectory(tile_engine)
endif()
