launch_library(agent SOURCES agent.cpp attempt.cpp command.cpp ending.cpp error_files.cpp
               false_start.cpp folders.cpp group.cpp guard.cpp known_helpers.cpp leftovers.cpp
               overseer.cpp parent_link.cpp process_runner.cpp
               readiness.cpp reporter.cpp run.cpp setup.cpp signal_gate.cpp standby.cpp survey.cpp
               torchrun_services.cpp
               USES cluster ctl delegation gpu hang history keep output payload plan preload report store supervise
               topology
               PRIVATE nlohmann_json::nlohmann_json)
