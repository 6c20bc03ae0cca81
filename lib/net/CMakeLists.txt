launch_require(OpenSSL libssl-dev openssl 1.1.1)

# Static, so that nodes need no OpenSSL of their own, unless that is missing or needs other libraries.
cmake_path(REPLACE_FILENAME OPENSSL_SSL_LIBRARY libssl.a OUTPUT_VARIABLE static_ssl)
cmake_path(REPLACE_FILENAME OPENSSL_SSL_LIBRARY libcrypto.a OUTPUT_VARIABLE static_crypto)
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES "${OPENSSL_INCLUDE_DIR}")
set(CMAKE_REQUIRED_FLAGS -fPIC)
set(CMAKE_REQUIRED_LINK_OPTIONS -shared -Wl,-z,defs)
set(CMAKE_REQUIRED_LIBRARIES "${static_ssl}" "${static_crypto}" Threads::Threads ${CMAKE_DL_LIBS})
check_cxx_source_compiles([[
  #include <openssl/ssl.h>
  int main() { return SSL_connect(SSL_new(SSL_CTX_new(TLS_client_method()))); }
]] LAUNCH_STATIC_OPENSSL)
if(LAUNCH_STATIC_OPENSSL)
  set(openssl ${CMAKE_REQUIRED_LIBRARIES})
else()
  set(openssl OpenSSL::SSL OpenSSL::Crypto)
endif()

# Linked into the program, OpenSSL would slow every start. As a module that the program carries, it
# costs nothing until a token or TLS needs it.
add_library(launch_openssl MODULE openssl_module.cpp)
target_include_directories(launch_openssl PRIVATE "${PROJECT_SOURCE_DIR}/lib")
target_include_directories(launch_openssl SYSTEM PRIVATE "${OPENSSL_INCLUDE_DIR}")
target_compile_options(launch_openssl PRIVATE -fno-exceptions)
target_link_libraries(launch_openssl PRIVATE ${openssl})
target_link_options(launch_openssl PRIVATE -s -Wl,--as-needed,--gc-sections,--exclude-libs,ALL)
set_target_properties(launch_openssl PROPERTIES PREFIX "" SUFFIX .so
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

launch_library(net SOURCES address.cpp crypto.cpp dialer.cpp http_client.cpp openssl_loader.cpp
               tls.cpp USES base os PRIVATE Boost::headers ${CMAKE_DL_LIBS})
add_dependencies(launch_net launch_openssl)
set(module "${CMAKE_CURRENT_BINARY_DIR}/launch_openssl.so")
set_source_files_properties(openssl_loader.cpp PROPERTIES OBJECT_DEPENDS "${module}"
                            COMPILE_DEFINITIONS "LAUNCH_OPENSSL_MODULE=\"${module}\"")
