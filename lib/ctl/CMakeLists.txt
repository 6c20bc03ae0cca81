launch_library(ctl SOURCES codec.cpp ctl.cpp liveness.cpp render.cpp responder.cpp server.cpp
               socket.cpp USES cluster hang rpc PRIVATE nlohmann_json::nlohmann_json)
