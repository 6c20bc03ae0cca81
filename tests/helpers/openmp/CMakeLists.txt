# One program on each OpenMP run time. LLVM's also implements the entry points that GCC calls.
file(GLOB llvm_folders /usr/lib/llvm-*/lib)
find_library(GOMP_LIBRARY NAMES gomp libgomp.so.1 HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
find_library(OMP_LIBRARY omp HINTS ${llvm_folders})

foreach(runtime GOMP OMP)
  if(${runtime}_LIBRARY)
    string(TOLOWER "worker_on_lib${runtime}" name)
    add_executable(${name} worker.cpp)
    set_target_properties(${name} PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra" LINK_OPTIONS "")
    target_link_libraries(${name} PRIVATE "${${runtime}_LIBRARY}")
  endif()
endforeach()
