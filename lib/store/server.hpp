#pragma once

#include <memory>
#include <string>

#include "os/fd.hpp"
#include "os/loop.hpp"

namespace launch::store {

/// Serves PyTorch's TCPStore protocol on connections that others accept for it.
class Server {
 public:
  explicit Server(os::Loop& loop);
  ~Server();

  /// Takes a non-blocking connection, with the bytes that were already read from it. A client's
  /// first byte is below 32, so a protocol that shares the port starts with a letter.
  void adopt(os::Fd connection, const std::string& first_bytes = {});

  /// Forgets every key and drops every client, for a new attempt.
  void reset();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace launch::store
