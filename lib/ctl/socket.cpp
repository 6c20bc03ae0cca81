#include "ctl/socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/self.hpp"

namespace launch::ctl {
namespace {

std::string name_prefix() {
  return sformat("launch/{}/", ::geteuid());
}

template <typename Call>
os::Fd open_socket(const std::string& name, const Call& bind_or_connect) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const auto size = offsetof(sockaddr_un, sun_path) + 1 +
                    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  os::Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket && bind_or_connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0)
    socket.reset();
  return socket;
}

}  // namespace

os::Fd listen_for_control() {
  // Random, so that nobody can take the name first, and pid namespaces do not collide.
  os::Fd socket = open_socket(name_prefix() + os::random_uuid(), ::bind);
  if (socket && ::listen(socket.get(), 64) != 0) socket.reset();
  return socket;
}

std::vector<std::string> control_socket_names() {
  std::set<std::string> names;
  const std::string mark = " @" + name_prefix();
  for (const auto& line : split(os::read_file("/proc/net/unix", 256 << 20).value_or(""), '\n')) {
    if (const auto at = line.find(mark); at != std::string::npos) names.insert(line.substr(at + 2));
  }
  return {names.begin(), names.end()};
}

os::Fd connect_for_control(const std::string& name) {
  os::Fd socket = open_socket(name, ::connect);
  if (socket && !peer_is_this_user(socket.get())) socket.reset();
  return socket;
}

bool peer_is_this_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace launch::ctl
