#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cluster/protocol/messages.hpp"
#include "cluster/settings.hpp"
#include "net/dialer.hpp"
#include "os/net.hpp"

namespace launch::cluster {

/// Finds out whether a launcher is on one of the hosts that the scheduler gave to the job.
///
/// The name that a launcher gives only says which host to check. It must call from an address of
/// that name, or else, as on a node with several networks, answer when it is called back at one.
/// Where neither can be tried it is let in, with a warning, lest a node be locked out of its job.
class HostCheck {
 public:
  class Inquiry;
  using Done = std::function<void(bool admitted)>;

  HostCheck(os::Loop& loop, const Settings& settings);

  /// `done` runs from the loop, unless the inquiry is let go first.
  std::shared_ptr<Inquiry> begin(const Hello& hello, const std::string& far_address, Done done);

 private:
  /// One for each name, so that callers cannot make threads without end.
  struct Lookup {
    explicit Lookup(os::Loop& loop) : resolver(loop) {}
    net::Resolver resolver;
    bool under_way = false;
    std::vector<net::Address> addresses;
    std::vector<std::weak_ptr<Inquiry>> waiting;
  };

  std::string listed_as(const std::string& name) const;
  void look_up(const std::string& name, const std::shared_ptr<Inquiry>& inquiry);

  os::Loop& loop_;
  const Settings& settings_;
  std::set<std::string> names_;
  std::map<std::string, Lookup> lookups_;
  bool warned_ = false;
};

/// Where a launcher is called back. It tells every caller the fingerprint of its id.
class CallBackPort {
 public:
  /// Throws Error.
  CallBackPort(os::Loop& loop, const std::string& id);

  int number() const { return os::local_port(acceptor_.fd()); }

 private:
  os::Acceptor acceptor_;
};

}  // namespace launch::cluster
