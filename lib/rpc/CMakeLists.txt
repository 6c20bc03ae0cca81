launch_library(rpc SOURCES channel.cpp connection.cpp frame.cpp handshake.cpp pool.cpp
               protocol_splitter.cpp USES net)
