# Stand-ins for the GPU drivers, in build/drivers. NVIDIA's are compiled against the real headers,
# from the toolkit or from the Python environment of the tests.
function(stand_in name source)
  add_library(stand_in_${name} SHARED ${source})
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/drivers")
  target_include_directories(stand_in_${name} SYSTEM PRIVATE ${ARGN})
  # The real libraries need no sanitizer's run time either.
  set_target_properties(stand_in_${name} PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra" LINK_OPTIONS "")
endfunction()

if(NVML_INCLUDE_DIR AND CUDA_INCLUDE_DIR)
  stand_in(nvidia-ml nvml.cpp "${NVML_INCLUDE_DIR}")
  stand_in(cuda cuda.cpp "${CUDA_INCLUDE_DIR}")
endif()
stand_in(ze_loader level_zero.cpp)
