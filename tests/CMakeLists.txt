launch_require(Catch2 catch2 catch2 CONFIG)
get_property(libraries GLOBAL PROPERTY LAUNCH_LIBRARIES)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources} fuzz/targets.cpp)
target_include_directories(unit_tests PRIVATE unit)
target_compile_options(unit_tests PRIVATE -O0)  # they take longer to optimise than to run
target_compile_definitions(unit_tests PRIVATE CATCH2_MAJOR=${Catch2_VERSION_MAJOR})
target_link_libraries(unit_tests PRIVATE ${libraries} Catch2::Catch2 nlohmann_json::nlohmann_json)
if(LAUNCH_UNITY)
  target_precompile_headers(unit_tests PRIVATE unit/catch.hpp)
  set_source_files_properties(unit/main.cpp fuzz/targets.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()
add_test(NAME unit COMMAND unit_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")

if(LAUNCH_SANITIZE MATCHES fuzzer)
  add_executable(fuzz fuzz/main.cpp fuzz/targets.cpp)
  target_link_libraries(fuzz PRIVATE ${libraries})
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

# Programs and libraries that the end-to-end tests run.
file(GLOB helpers CONFIGURE_DEPENDS helpers/*/CMakeLists.txt)
foreach(helper ${helpers})
  cmake_path(GET helper PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
