launch_library(plan SOURCES assignment.cpp binding.cpp gpus.cpp mpi.cpp needs.cpp numa_binding.cpp
               peers.cpp plan.cpp rank_count.cpp render.cpp seating.cpp shares.cpp threads.cpp
               USES base job topology PRIVATE nlohmann_json::nlohmann_json)
