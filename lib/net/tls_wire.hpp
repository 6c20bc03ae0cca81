#pragma once

#include <string>
#include <string_view>

struct bio_st;

namespace launch::net {

/// The encrypted bytes of a session, which OpenSSL reads and writes in place. Its own memory
/// buffers would copy each byte twice more, and that costs as much as the cipher.
struct TlsWire {
  std::string held;       ///< input, which is read first
  std::string_view lent;  ///< input that follows it
  std::string output;

  /// For SSL_set_bio, and null if there is no memory. This object must outlive it.
  bio_st* make_bio();
};

}  // namespace launch::net
