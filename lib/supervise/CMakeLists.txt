launch_library(supervise SOURCES blame.cpp evidence.cpp judge.cpp outcome.cpp progress.cpp
               supervisor.cpp trainers.cpp USES job PRIVATE nlohmann_json::nlohmann_json)
