#pragma once

#include <functional>
#include <list>
#include <string>

#include "os/loop.hpp"
#include "os/net.hpp"

namespace launch::ctl {

/// Answers any HTTP request with 200 and one word. It runs on the supervisor's own loop, so an
/// answer proves that the job is being supervised.
class Liveness {
 public:
  /// Listens on every interface, since a probe comes from outside the pod. Throws Error.
  Liveness(os::Loop& loop, int port, std::function<std::string()> phase);

 private:
  struct Probe {
    Probe(os::Loop& loop, os::Fd connection)
        : socket(std::move(connection)), watch(loop, socket.get()), limit(loop) {}
    os::Fd socket;
    os::Watch watch;
    os::Timer limit;
    std::string request;
  };

  void admit(os::Fd connection);
  void read(std::list<Probe>::iterator probe);

  os::Loop& loop_;
  std::function<std::string()> phase_;
  std::list<Probe> probes_;
  os::Acceptor acceptor_;
};

}  // namespace launch::ctl
