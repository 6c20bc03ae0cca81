#include "os/tcp_traffic.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>

#include "os/fd.hpp"

namespace launch::os {
namespace {

using TrafficBySocket = std::map<std::uint64_t, TcpTraffic>;

// The kernel's tcp_info. glibc's ends before these counters, and their two headers clash.
struct TcpCounters {
  std::array<char, 120> others{};
  std::uint64_t bytes_acked = 0;
  std::uint64_t bytes_received = 0;
};

// What `bytes` lacks stays zero.
template <typename Struct>
Struct front_of(std::string_view bytes) {
  Struct value{};
  std::memcpy(static_cast<void*>(&value), bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

std::string_view past(std::string_view bytes, std::size_t length) {
  return bytes.substr(std::min<std::size_t>(NLMSG_ALIGN(length), bytes.size()));
}

void add_connection(std::string_view message, TrafficBySocket& found) {
  const auto socket = front_of<inet_diag_msg>(message);
  for (auto rest = past(message, sizeof socket); !rest.empty();) {
    const auto attribute = front_of<nlattr>(rest);
    if (attribute.nla_len < sizeof attribute) return;
    if (attribute.nla_type == INET_DIAG_INFO) {
      const auto counters =
          front_of<TcpCounters>(past(rest.substr(0, attribute.nla_len), sizeof attribute));
      found[socket.idiag_inode] = {counters.bytes_acked + counters.bytes_received,
                                   std::uint64_t{socket.idiag_wqueue} + socket.idiag_rqueue};
    }
    rest = past(rest, attribute.nla_len);
  }
}

void add_connections(std::uint8_t family, TrafficBySocket& found) {
  const Fd kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct Request {
    nlmsghdr header;
    inet_diag_req_v2 body;
  };
  const Request request{{.nlmsg_len = sizeof(Request),
                         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                         .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                        {.sdiag_family = family,
                         .sdiag_protocol = IPPROTO_TCP,
                         .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                         .idiag_states = ~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT)}};
  if (!kernel || ::send(kernel.get(), &request, sizeof request, 0) < 0) return;
  // The kernel makes each part of its answer as the one before is taken, so there is no wait.
  std::string part(32 << 10, '\0');
  for (ssize_t size = 0;
       (size = ::recv(kernel.get(), part.data(), part.size(), MSG_DONTWAIT)) > 0;) {
    for (std::string_view rest(part.data(), size); !rest.empty();) {
      const auto header = front_of<nlmsghdr>(rest);
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_len < sizeof header) return;
      add_connection(past(rest.substr(0, header.nlmsg_len), sizeof header), found);
      rest = past(rest, header.nlmsg_len);
    }
  }
}

}  // namespace

std::map<std::uint64_t, TcpTraffic> tcp_traffic() {
  TrafficBySocket found;
  add_connections(AF_INET, found);
  add_connections(AF_INET6, found);
  return found;
}

}  // namespace launch::os
