launch_library(preload SOURCES channel.cpp message.cpp process.cpp fork_server.cpp setup.cpp shapes.cpp
               sources.cpp USES base job os plan)

foreach(name bootstrap channel discover hazards hook loader openmp origins rank renew reveal scan
        server setup stacks start steps trial variables watch)
  launch_embed(launch_preload ${name}.py "${PROJECT_SOURCE_DIR}/lib/python/preload_server/${name}.py")
endforeach()
