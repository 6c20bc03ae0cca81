launch_library(rendezvous SOURCES attempt.cpp coordinator.cpp courier.cpp departures.cpp
               endpoint_finder.cpp etcd.cpp etcd_finder.cpp file_finder.cpp gathering.cpp http_client.cpp hub.cpp member.cpp
               network.cpp open.cpp port.cpp roster.cpp settings.cpp solo.cpp world.cpp
               USES job os payload rpc store supervise
               PRIVATE Boost::headers nlohmann_json::nlohmann_json)
