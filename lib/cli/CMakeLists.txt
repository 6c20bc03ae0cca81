set(sources arguments.cpp config.cpp config_text.cpp ctl_arguments.cpp generate.cpp options.cpp
    parse.cpp scheduler.cpp values.cpp)
if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/hostlist.cpp")
  list(APPEND sources hostlist.cpp)
endif()
launch_library(cli SOURCES ${sources} USES job PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
