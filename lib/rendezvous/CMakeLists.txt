launch_library(rendezvous SOURCES open.cpp solo.cpp USES job os payload rpc store supervise)
