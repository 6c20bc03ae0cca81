launch_library(payload SOURCES payloads.cpp USES job os)
