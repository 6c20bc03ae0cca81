#pragma once

/// OpenSSL is loaded by its first use, since linking it would slow every start, and a job of
/// one node seldom needs it. A build from source loads the system's. The packages may need no
/// library but glibc, so their program carries a copy.
namespace launch::net {

/// Throws Error. Call it ahead of the first use, so that a failure is an error of the start.
void load_openssl();

/// Throws Error.
void* find_in_openssl(const char* name);

/// Why this thread's last call of OpenSSL failed.
const char* openssl_problem();

}  // namespace launch::net

/// The function of that name, with the type that OpenSSL's header gives it.
#define OPENSSL(name)                                                               \
  ([] {                                                                             \
    static const auto function =                                                    \
        reinterpret_cast<decltype(&::name)>(::launch::net::find_in_openssl(#name)); \
    return function;                                                                \
  }())
