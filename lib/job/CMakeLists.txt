launch_library(job SOURCES validate.cpp USES base)
