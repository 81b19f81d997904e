file(GLOB sources *.cpp)
add_library(utility STATIC ${sources})
compile_for_gpu(utility ${sources})
