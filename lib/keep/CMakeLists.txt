launch_library(keep SOURCES agreement.cpp buffer.cpp codec.cpp disk.cpp files.cpp holdings.cpp leader.cpp
               node.cpp obey_leader.cpp peers.cpp rank_port.cpp restoration.cpp serve_ranks.cpp
               USES rpc supervise PRIVATE nlohmann_json::nlohmann_json)
