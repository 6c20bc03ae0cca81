launch_library(agent SOURCES agent.cpp attempt.cpp command.cpp ending.cpp error_files.cpp folders.cpp
               guard.cpp leftovers.cpp parent_link.cpp preparer.cpp publisher.cpp run.cpp setup.cpp
               signal_gate.cpp survey.cpp torchrun_services.cpp
               USES cluster ctl hang output payload plan preload report store supervise topology)
