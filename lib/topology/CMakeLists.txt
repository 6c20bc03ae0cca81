launch_library(topology SOURCES cgroup.cpp USES base os)
