#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/address.hpp"
#include "os/fd.hpp"
#include "os/loop.hpp"

namespace launch::net {

/// Looks a name up without holding up the loop, or the exit. A new look-up replaces the last one.
class Resolver {
 public:
  /// No address means failure, and `problem` says why.
  using Done = std::function<void(std::vector<Address> addresses, const std::string& problem)>;

  explicit Resolver(os::Loop& loop) : loop_(loop) {}
  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;
  ~Resolver() { cancel(); }

  void resolve(const Endpoint& endpoint, Done done);
  void cancel();

 private:
  struct Lookup;
  os::Loop& loop_;
  std::shared_ptr<Lookup> lookup_;
};

/// Makes one TCP connection, to the first of some addresses that takes it.
class Dialer {
 public:
  struct Dialed {
    os::Fd socket;  ///< non-blocking; empty on failure
    std::string problem;
    bool refused = false;  ///< the host is up, and nothing listens there
  };
  using Done = std::function<void(Dialed)>;

  explicit Dialer(os::Loop& loop) : loop_(loop), resolver_(loop), timer_(loop) {}

  /// `limit` is for each address. `done` runs from the loop. A new dial replaces the last one.
  void dial(std::vector<Address> addresses, Duration limit, Done done);
  void dial(const Endpoint& endpoint, Duration limit, Done done);
  void cancel();

 private:
  void try_next();
  void check();
  void give_up_on_address(int error);

  os::Loop& loop_;
  Resolver resolver_;
  os::Timer timer_;
  std::vector<Address> untried_;
  Duration limit_{};
  Done done_;
  os::Fd socket_;
  std::optional<os::Watch> watch_;
};

}  // namespace launch::net
