#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "net/tls_wire.hpp"

struct ssl_ctx_st;
struct ssl_st;

namespace launch::net {

enum class Side { kCaller, kListener };

/// Paths of PEM files, each of which may be empty.
struct TlsFiles {
  std::string authority;  ///< empty: the system's
  std::string certificate;
  std::string key;  ///< empty: it is in the certificate's file
};

/// Whom a TLS client trusts, and who it says it is.
class TlsCredentials {
 public:
  /// Throws Error for a file that cannot be used.
  explicit TlsCredentials(const TlsFiles& files);

 private:
  friend class TlsSession;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

/// The two ends of a session have different secrets.
struct WrongSecret : Error {
  WrongSecret() : Error(exit_status::kLauncher, "TLS failed: the secrets differ") {}
};

/// One end of a TLS connection. It does no I/O: its owner carries `take_output` to the peer, and
/// the peer's bytes to `add_input`. One thread may read while another writes.
///
/// Everything here throws Error if TLS fails. The output may then hold an alert for the peer.
class TlsSession {
 public:
  /// A caller, whose server must show a certificate that names `host`.
  TlsSession(const TlsCredentials& credentials, const std::string& host);

  /// TLS 1.3 without certificates: each end proves that it knows `secret`. The keys also depend on
  /// an ECDHE exchange, so whoever learns the secret later cannot read recorded traffic.
  TlsSession(Side side, std::string_view secret);

  void add_input(std::string_view bytes);
  std::string take_output();

  /// Goes as far as the input allows, and says whether the handshake is over. Throws WrongSecret.
  bool shake_hands();

  /// How many bytes it has decrypted; 0 if that takes more input.
  std::size_t read(std::span<char> into);
  /// The same, and it takes what further input it needs from `more`. That spares a copy.
  std::size_t read(std::span<char> into, std::string_view& more);
  /// Only after the handshake.
  void write(std::string_view bytes);

  /// Whether `read` has come to the peer's word that nothing follows.
  bool ended() const;

 private:
  TlsSession(ssl_ctx_st* context, Side side);
  void throw_unless_waiting(int result);

  std::string shared_key_;
  TlsWire wire_;
  mutable std::mutex mutex_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> state_;
};

}  // namespace launch::net
