launch_library(output SOURCES console.cpp line_mixer.cpp relay.cpp route.cpp sink.cpp stream.cpp tail.cpp
               USES job os)
