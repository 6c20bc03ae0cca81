#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "net/openssl_module.hpp"
#include "os/fd.hpp"

namespace launch::net {

/// Paths of PEM files, each of which may be empty.
struct TlsFiles {
  std::string authority;  ///< empty: the system's
  std::string certificate;
  std::string key;  ///< empty: it is in the certificate's file
};

/// Whom a TLS client trusts, and who it says it is.
class TlsContext {
 public:
  /// Throws Error for a file that cannot be used.
  explicit TlsContext(const TlsFiles& files);

 private:
  friend class ClientStream;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> state_;
};

/// A connected, non-blocking socket, with or without TLS.
class ClientStream {
 public:
  struct Step {
    enum class Kind { kMoved, kWantsRead, kWantsWrite, kEnded, kRejected };
    Kind kind = Kind::kMoved;
    std::size_t count = 0;
    std::string why;  ///< for the last two kinds; kRejected is a failure of TLS itself
  };

  /// With `tls`, the server's certificate must name `host`.
  ClientStream(os::Fd socket, const TlsContext* tls, const std::string& host);

  int fd() const { return socket_.get(); }
  Step read(std::span<char> into);
  Step write(std::string_view bytes);

 private:
  Step after_tls(int result);

  os::Fd socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_{nullptr, nullptr};
};

}  // namespace launch::net
