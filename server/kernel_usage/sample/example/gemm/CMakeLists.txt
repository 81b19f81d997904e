foreach(kind xdl wmma)
  add_example_executable(example_gemm_${kind} gemm_${kind}.cpp)
endforeach()
