set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL 1.1.1 QUIET)
if(NOT OpenSSL_FOUND)
  set(OPENSSL_USE_STATIC_LIBS OFF)
  launch_require(OpenSSL libssl-dev openssl 1.1.1)
endif()

# Linked into the program, OpenSSL would slow every start. As a module that the program carries, it
# costs nothing until a token or TLS needs it.
add_library(launch_openssl MODULE openssl_module.cpp)
target_include_directories(launch_openssl PRIVATE "${PROJECT_SOURCE_DIR}/lib")
target_compile_options(launch_openssl PRIVATE -fno-exceptions)
target_link_libraries(launch_openssl PRIVATE OpenSSL::SSL OpenSSL::Crypto)
target_link_options(launch_openssl PRIVATE -s -Wl,--as-needed,--gc-sections,--exclude-libs,ALL)
set_target_properties(launch_openssl PROPERTIES PREFIX "" SUFFIX .so
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

launch_library(rpc SOURCES address.cpp channel.cpp connection.cpp crypto.cpp dialer.cpp doorway.cpp
               frame.cpp handshake.cpp openssl_loader.cpp pool.cpp tls.cpp
               USES base os PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(launch_rpc launch_openssl)
set(module "${CMAKE_CURRENT_BINARY_DIR}/launch_openssl.so")
set_source_files_properties(openssl_loader.cpp PROPERTIES OBJECT_DEPENDS "${module}"
                            COMPILE_DEFINITIONS "LAUNCH_OPENSSL_MODULE=\"${module}\"")
