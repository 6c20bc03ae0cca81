#pragma once

#include <boost/asio/buffer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/system/error_code.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "net/tls.hpp"
#include "os/fd.hpp"
#include "os/loop.hpp"

namespace launch::net {

/// A socket, with or without TLS, as the stream that Beast reads and writes. Asio's own TLS stream
/// will not do, since it links OpenSSL. For the HTTP client and server alone: it includes Asio.
///
/// One operation may be under way at a time.
class HttpStream {
 public:
  using executor_type = boost::asio::io_context::executor_type;

  HttpStream(os::Loop& loop, os::Fd socket, std::unique_ptr<TlsSession> tls = nullptr);

  /// Drops the handler of the operation under way, and those of all later ones.
  void close();
  bool is_open() const { return watch_.has_value(); }

  /// Why the last operation failed, if that was the fault of TLS itself.
  const std::string& tls_problem() const { return tls_problem_; }

  executor_type get_executor() { return loop_.context().get_executor(); }

  template <typename Buffers, typename Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    const boost::asio::mutable_buffer first = *boost::asio::buffer_sequence_begin(buffers);
    start_read({static_cast<char*>(first.data()), first.size()}, copyable(std::move(handler)));
  }

  template <typename Buffers, typename Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    start_write(boost::beast::buffers_to_string(buffers), copyable(std::move(handler)));
  }

 private:
  using Done = std::function<void(boost::system::error_code, std::size_t)>;

  template <typename Handler>
  static Done copyable(Handler handler) {
    return [held = std::make_shared<Handler>(std::move(handler))](auto error, auto count) {
      (*held)(error, count);
    };
  }

  void start_read(std::span<char> into, Done done);
  void start_write(std::string_view bytes, Done done);
  void advance();
  void translate();
  bool send();
  void receive();
  void complete(boost::system::error_code error, std::size_t count = 0);
  void fail_tls(const Error& error);

  os::Loop& loop_;
  os::Fd socket_;
  std::unique_ptr<TlsSession> tls_;
  std::optional<os::Watch> watch_;  ///< until it is closed
  os::Timer next_turn_;
  std::string tls_problem_;

  std::string unencrypted_;  ///< written, but waits for the handshake
  std::string unsent_;       ///< as it goes on the wire
  std::string unread_;       ///< received, and decrypted

  // The operation under way.
  Done done_;
  std::optional<std::span<char>> into_;  ///< for a read
  std::size_t written_ = 0;              ///< for a write
};

}  // namespace launch::net
