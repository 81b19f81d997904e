# Spares each of the tests' 500 configures a trial compile and link.
set(CMAKE_CXX_COMPILER_FORCED TRUE)
