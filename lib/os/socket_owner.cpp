#include "os/socket_owner.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/net.hpp"

namespace launch::os {
namespace {

/// In the network's byte order. An IPv4 address takes the first word.
struct TcpEnd {
  int family = AF_UNSPEC;
  std::array<std::uint32_t, 4> address{};
  std::uint16_t port = 0;
};

TcpEnd end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } where{.v6 = {}};
  socklen_t size = sizeof where;
  if (ask(socket, &where.any, &size) != 0) return {};
  if (where.any.sa_family == AF_INET)
    return {AF_INET, {where.v4.sin_addr.s_addr}, where.v4.sin_port};
  TcpEnd end{AF_INET6, {}, where.v6.sin6_port};
  std::memcpy(end.address.data(), &where.v6.sin6_addr, sizeof end.address);
  return end;
}

std::optional<uid_t> ask_for_owner(const TcpEnd& own, const TcpEnd& other) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {
      .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = own.family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = own.port;
  id.idiag_dport = other.port;
  std::memcpy(id.idiag_src, own.address.data(), sizeof id.idiag_src);
  std::memcpy(id.idiag_dst, other.address.data(), sizeof id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool found = kernel && ::send(kernel.get(), &request, sizeof request, 0) > 0 &&
                     ::recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) == sizeof reply &&
                     reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  // A closed socket has no inode, and passes for root's. A listener may stand in for a missing one.
  if (!found || reply.body.idiag_inode == 0 || reply.body.id.idiag_dport != other.port)
    return std::nullopt;
  return reply.body.idiag_uid;
}

/// As a table in /proc writes it. That of IPv6 has IPv4 addresses too, in their mapped form.
std::string in_table(const TcpEnd& end, bool of_ipv6) {
  std::array<std::uint32_t, 4> words = end.address;
  if (of_ipv6 && end.family == AF_INET) words = {0, 0, htonl(0xFFFF), words[0]};
  std::string text;
  for (int i = 0; i < (of_ipv6 || end.family == AF_INET6 ? 4 : 1); ++i)
    text += sformat("{:08X}", words[i]);
  return sformat("{}:{:04X}", text, ntohs(end.port));
}

std::optional<uid_t> owner_in_table(const std::string& path, const std::string& ends) {
  constexpr std::size_t kUser = 6;  // counted from the column of the local address
  constexpr std::size_t kInode = 8;
  const std::string table = read_file(path).value_or("");
  const auto at = table.find(ends);
  if (at == std::string::npos) return std::nullopt;
  auto columns = split(table.substr(at, table.find('\n', at) - at), ' ');
  std::erase(columns, "");
  if (columns.size() <= kInode || columns[kInode] == "0") return std::nullopt;
  return parse_integer(columns[kUser]);
}

}  // namespace

std::optional<uid_t> owner_of_peer(int socket) {
  return ask_for_owner(end_of(socket, ::getpeername), end_of(socket, ::getsockname));
}

std::optional<uid_t> search_for_owner_of_peer(int socket) {
  const TcpEnd far = end_of(socket, ::getpeername);
  const TcpEnd near = end_of(socket, ::getsockname);
  std::set<ino_t> networks;
  for (const auto& pid : list_folder("/proc")) {
    const std::string path = sformat("/proc/{}/net/tcp", pid);
    struct stat info{};
    if (::stat(path.c_str(), &info) != 0 || !networks.insert(info.st_ino).second) continue;
    for (const bool of_ipv6 : {false, true}) {
      const std::string ends = sformat(" {} {} ", in_table(far, of_ipv6), in_table(near, of_ipv6));
      if (const auto owner = owner_in_table(of_ipv6 ? path + "6" : path, ends)) return owner;
    }
  }
  return std::nullopt;
}

std::optional<uid_t> owner_of_own_sockets() {
  Fd listener = listen_tcp("127.0.0.1", 0);
  if (!listener) listener = listen_tcp("::1", 0);
  return ask_for_owner(end_of(listener.get(), ::getsockname), {});
}

std::optional<uid_t> user_of(pid_t pid) {
  for (const auto& line : split(read_file(sformat("/proc/{}/status", pid)).value_or(""), '\n')) {
    if (line.starts_with("Uid:")) return parse_integer(split(line, '\t').back());
  }
  return std::nullopt;
}

}  // namespace launch::os
