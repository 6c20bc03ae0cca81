launch_library(report SOURCES github.cpp json.cpp junit.cpp summary.cpp USES supervise
               PRIVATE nlohmann_json::nlohmann_json)
