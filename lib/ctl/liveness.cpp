#include "ctl/liveness.hpp"

#include "base/error.hpp"

namespace launch::ctl {
namespace {

os::Fd listen_everywhere(int port) {
  os::Fd listener = os::listen_tcp("::", port);
  if (!listener && errno != EADDRINUSE) listener = os::listen_tcp("0.0.0.0", port);
  if (!listener) throw system_failure(sformat("listen on TORCHELASTIC_HEALTH_CHECK_PORT {}", port));
  return listener;
}

}  // namespace

Liveness::Liveness(os::Loop& loop, int port, std::function<std::string()> phase)
    : server_(loop, listen_everywhere(port),
              [phase = std::move(phase)](const auto& /*request*/) { return phase() + "\n"; }) {}

}  // namespace launch::ctl
