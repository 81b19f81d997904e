# Spares hundreds of configures a trial compile and link.
set(CMAKE_CXX_COMPILER_FORCED TRUE)
