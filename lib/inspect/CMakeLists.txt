launch_library(inspect SOURCES control_server.cpp control_socket.cpp ctl.cpp ctl_render.cpp
               file_timers.cpp inspector.cpp liveness.cpp memory.cpp stack_collector.cpp stack_hook.cpp
               stack_text.cpp stacks.cpp watchdog.cpp
               USES output rpc supervise topology PRIVATE nlohmann_json::nlohmann_json)
launch_embed(launch_inspect sitecustomize "${PROJECT_SOURCE_DIR}/lib/python/hook/sitecustomize.py")
