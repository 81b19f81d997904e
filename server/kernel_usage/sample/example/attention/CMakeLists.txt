set(EXAMPLE tile_example_attention)
set(GENERATE ${Python3_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/generate.py)

# As in CK, the sources are listed now and written at build time, by a rule that declares no inputs.
execute_process(COMMAND ${GENERATE} list ${CMAKE_CURRENT_BINARY_DIR}
  OUTPUT_VARIABLE instances COMMAND_ERROR_IS_FATAL ANY)
add_custom_command(OUTPUT ${instances}
  COMMAND ${GENERATE} write ${CMAKE_CURRENT_BINARY_DIR} VERBATIM)

add_library(attention_instances OBJECT ${instances})
compile_for_gpu(attention_instances ${instances})

add_example_executable(${EXAMPLE} attention.cpp)
target_link_libraries(${EXAMPLE} PRIVATE attention_instances)
