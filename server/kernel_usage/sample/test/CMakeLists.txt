# CMake would take a library that it has not seen for one of the system's, without a word.
add_example_executable(test_scale test_scale.cpp)
target_link_libraries(test_scale PRIVATE device_scale_instance)
