# find_package(Python3) would start Python nine times, which takes longer than a unit to compile.
find_program(Python3_EXECUTABLE python3 REQUIRED)
find_package(hip QUIET)
if(hip_FOUND)
  enable_language(HIP)
  add_compile_definitions(MINI_TILE_HAS_ROCM)
  link_libraries(hip::host)
else()
  # Any clang with the AMDGPU back end will do, though the programs then run only on the emulator.
  add_link_options(-Wl,--unresolved-symbols=ignore-all)
endif()

function(compile_for_gpu target)
  if(hip_FOUND)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE HIP)
    set_target_properties(${target} PROPERTIES HIP_ARCHITECTURES "${GPU_TARGETS}")
  else()
    target_compile_options(${target} PRIVATE
      "SHELL:-x hip" -nogpuinc -nogpulib --offload-arch=${GPU_TARGETS})
  endif()
endfunction()

# Like CK's wrapper, it makes no target when the file's name does not suit the GPU.
function(add_example_executable name source)
  if(source MATCHES "_wmma" AND NOT GPU_TARGETS MATCHES "gfx1[12]")
    message(DEBUG "${name} is not supported for target ${GPU_TARGETS}")
    return()
  endif()
  add_executable(${name} ${source})
  compile_for_gpu(${name} ${source})
  target_link_libraries(${name} PRIVATE utility)
endfunction()
