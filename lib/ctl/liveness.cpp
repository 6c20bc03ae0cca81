#include "ctl/liveness.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::ctl {
namespace {

constexpr std::size_t kLongestRequest = 8192;
constexpr std::size_t kMostProbes = 16;

os::Fd listen_everywhere(int port) {
  os::Fd listener = os::listen_tcp("::", port);
  if (!listener && errno != EADDRINUSE) listener = os::listen_tcp("0.0.0.0", port);
  if (!listener) throw system_failure(sformat("listen on TORCHELASTIC_HEALTH_CHECK_PORT {}", port));
  return listener;
}

}  // namespace

Liveness::Liveness(os::Loop& loop, int port, std::function<std::string()> phase)
    : loop_(loop),
      phase_(std::move(phase)),
      acceptor_(loop, listen_everywhere(port),
                [this](os::Fd connection) { admit(std::move(connection)); }) {}

void Liveness::admit(os::Fd connection) {
  if (probes_.size() == kMostProbes)
    probes_.pop_front();  // idle connections must not lock probes out
  const auto probe = probes_.emplace(probes_.end(), loop_, std::move(connection));
  probe->limit.start(5s, [this, probe] { probes_.erase(probe); });
  read(probe);
}

void Liveness::read(std::list<Probe>::iterator probe) {
  const int error = os::read_all(probe->socket.get(), probe->request, kLongestRequest);
  if (contains(probe->request, "\r\n\r\n") || contains(probe->request, "\n\n")) {
    const std::string body = phase_() + "\n";
    const std::string reply = sformat(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: "
        "close\r\n\r\n{}",
        body.size(), probe->request.starts_with("HEAD ") ? "" : body);
    ::send(probe->socket.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  } else if (error == EAGAIN) {
    return probe->watch.when_readable([this, probe] { read(probe); });
  }
  probes_.erase(probe);
}

}  // namespace launch::ctl
