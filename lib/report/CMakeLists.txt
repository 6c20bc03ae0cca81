launch_library(report SOURCES console.cpp github.cpp json.cpp junit.cpp summary.cpp
               timesheet.cpp
               USES supervise PRIVATE nlohmann_json::nlohmann_json)
