#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/dialer.hpp"
#include "net/tls.hpp"
#include "os/loop.hpp"

namespace boost::system {
class error_code;
}

namespace launch::net {

/// Gets a page from, or posts JSON to, one of several equal servers, one request at a time on a
/// connection that it keeps. After a failure it turns to the next server; whether to try again is
/// the caller's choice.
class HttpClient {
 public:
  struct Response {
    int status = 0;  ///< 0 if there was none
    std::string body;
    std::string server;
    std::string problem;    ///< why there was none
    bool rejected = false;  ///< trying again will not help: TLS failed, or it is not HTTP
  };
  using Done = std::function<void(const Response&)>;

  /// Throws Error for TLS files that cannot be used.
  HttpClient(os::Loop& loop, std::vector<Endpoint> servers, const std::optional<TlsFiles>& tls);
  ~HttpClient();

  /// `limit` counts from when its turn comes. `done` runs from the loop.
  void post(std::string path, std::optional<std::string> body, Duration limit, Done done);

  void get(std::string path, Duration limit, Done done) {
    post(std::move(path), std::nullopt, limit, std::move(done));
  }

  /// This node's address on the way to the last server that it reached.
  const std::string& own_address() const { return own_address_; }

 private:
  struct Request {
    std::string path;
    std::optional<std::string> body;  ///< none for a GET
    Duration limit;
    Done done;
  };
  struct Connection;

  void begin();
  void connect(os::Fd socket);
  void send_request();
  void read_response();
  void fail_for(const boost::system::error_code& error);
  void fail(const std::string& problem, bool rejected);
  void complete(Response response, bool keep_connection);
  void disconnect();

  os::Loop& loop_;
  std::vector<Endpoint> servers_;
  std::size_t current_ = 0;
  std::optional<TlsCredentials> tls_;
  Dialer dialer_;
  os::Timer timer_;
  std::deque<Request> queue_;
  std::shared_ptr<Connection> connection_;
  std::string own_address_;
};

}  // namespace launch::net
