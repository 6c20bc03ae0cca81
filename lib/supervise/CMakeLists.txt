launch_library(supervise SOURCES blame.cpp evidence.cpp judge.cpp outcome.cpp progress.cpp signals.cpp
               supervisor.cpp testimony.cpp trainers.cpp USES job PRIVATE nlohmann_json::nlohmann_json)
