#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "os/loop.hpp"
#include "os/net.hpp"

namespace launch::net {

/// Answers one small request on each connection, with status 200 and plain text. Anybody may call,
/// so a visitor has little time, and makes way for newer ones.
class HttpServer {
 public:
  /// As much of it as could be read: one that is malformed or too long is answered too.
  struct Request {
    std::string target;
    std::string body;
  };
  using Handler = std::function<std::string(const Request&)>;

  HttpServer(os::Loop& loop, os::Fd listener, Handler handler);
  ~HttpServer();

 private:
  struct Visit;

  void admit(os::Fd socket);
  void answer(const std::shared_ptr<Visit>& visit);
  void end(Visit& visit);

  os::Loop& loop_;
  Handler handler_;
  std::list<std::shared_ptr<Visit>> visits_;  ///< the oldest first
  os::Acceptor acceptor_;
};

}  // namespace launch::net
