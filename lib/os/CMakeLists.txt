launch_library(os SOURCES children.cpp fd.cpp files.cpp loop.cpp net.cpp procfs.cpp run_folder.cpp
               self.cpp signals.cpp spawn.cpp terminal.cpp worker.cpp wrappers.cpp
               USES base PRIVATE Boost::headers)
