#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "os/fd.hpp"
#include "preload/message.hpp"

namespace launch::preload {

/// Our end of the socket to a server. No call waits for longer than it is told to.
class Channel {
 public:
  explicit Channel(os::Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  /// Whether the other end has gone.
  bool closed() const { return closed_; }

  /// Whether all of it went out, with copies of `fds`.
  bool send(const Message& message, Duration patience, const std::vector<int>& fds = {});

  std::optional<Message> receive(Duration patience);

 private:
  bool wait_for(short event, TimePoint deadline) const;

  os::Fd socket_;
  std::string inbox_;
  bool closed_ = false;
};

}  // namespace launch::preload
