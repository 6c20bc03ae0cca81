launch_library(plan SOURCES assignment.cpp binding.cpp gpus.cpp numa_binding.cpp peers.cpp
               place.cpp plan.cpp render.cpp shares.cpp threads.cpp
               USES base job topology PRIVATE nlohmann_json::nlohmann_json)
