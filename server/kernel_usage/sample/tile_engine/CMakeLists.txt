set(GEMM_DATATYPE "fp16;fp8" CACHE STRING "The data types to make kernels for")
set(GEMM_INSTANCE_FILTER "*" CACHE STRING "A glob that a kernel's tile must match")
set(GENERATE ${Python3_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/generate.py)
set(config ${CMAKE_CURRENT_LIST_DIR}/tiles.txt)
if(DEFINED ENV{GEMM_CONFIG_FILE})
  set(config ${CMAKE_CURRENT_LIST_DIR}/$ENV{GEMM_CONFIG_FILE})
endif()

# As in CK, each kernel is a target. All compile one source, with a header that is its own.
function(create_gemm_target datatype tile)
  set(name benchmark_gemm_${datatype}_${tile})
  set(header ${CMAKE_CURRENT_BINARY_DIR}/gemm_${datatype}_${tile}.hpp)
  add_custom_command(OUTPUT ${header}
    COMMAND ${GENERATE} write ${header} ${datatype} ${tile}
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/generate.py VERBATIM)
  add_executable(${name} EXCLUDE_FROM_ALL benchmark.cpp ${header})
  compile_for_gpu(${name} benchmark.cpp)
  target_compile_options(${name} PRIVATE -include ${header})
  add_dependencies(benchmark_gemm_all ${name})
endfunction()

execute_process(COMMAND ${GENERATE} list ${config} ${GEMM_INSTANCE_FILTER}
  OUTPUT_VARIABLE tiles COMMAND_ERROR_IS_FATAL ANY)
add_custom_target(benchmark_gemm_all)
foreach(datatype IN LISTS GEMM_DATATYPE)
  foreach(tile IN LISTS tiles)
    create_gemm_target(${datatype} ${tile})
  endforeach()
endforeach()
