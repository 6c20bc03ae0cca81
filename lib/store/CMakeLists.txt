launch_library(store SOURCES protocol.cpp server.cpp table.cpp USES os)
