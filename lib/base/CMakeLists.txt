launch_library(base SOURCES encoding.cpp format.cpp log.cpp path.cpp signal_names.cpp text.cpp
               time.cpp PRIVATE Boost::headers spdlog::spdlog_header_only)
# Headers alone: loading fmt and spdlog as shared libraries would cost every start 0.4 ms.
target_link_libraries(launch_base PUBLIC fmt::fmt-header-only Threads::Threads)
target_compile_definitions(launch_base PRIVATE LAUNCH_VERSION="${PROJECT_VERSION}")
