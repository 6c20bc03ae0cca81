launch_library(cli SOURCES arguments.cpp config.cpp config_text.cpp ctl_arguments.cpp generate.cpp
               hostlist.cpp option_words.cpp options.cpp parse.cpp scheduler.cpp torchrun.cpp
               values.cpp USES job PRIVATE Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)
