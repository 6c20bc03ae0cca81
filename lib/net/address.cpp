#include "net/address.hpp"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/fd.hpp"

namespace launch::net {
namespace {

std::optional<Address> end_of(int socket, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (ask(socket, address, &size) != 0) return std::nullopt;
  if (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) return std::nullopt;
  return Address(address, size);
}

bool fits_in_host(unsigned char letter) {
  return std::isalnum(letter) != 0 || contains(".-_:%", std::string(1, static_cast<char>(letter)));
}

}  // namespace

std::string Endpoint::text() const {
  return contains(host, ":") ? sformat("[{}]:{}", host, port) : sformat("{}:{}", host, port);
}

std::optional<Endpoint> parse_endpoint(std::string_view text, int default_port) {
  text = trim(text);
  std::string_view host = text;
  std::string_view rest;
  if (text.starts_with('[')) {
    const auto close = text.find(']');
    if (close == std::string_view::npos) return std::nullopt;
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
  } else if (contains(text, ":") && !Address::numeric({std::string(text), 0})) {
    host = text.substr(0, text.rfind(':'));
    rest = text.substr(host.size());
  }
  Endpoint endpoint{std::string(host), default_port};
  if (host.empty() || !std::all_of(host.begin(), host.end(), fits_in_host)) return std::nullopt;
  if (contains(host, ":") && !Address::numeric({endpoint.host, 0})) return std::nullopt;
  if (rest.empty()) return endpoint;
  const auto port = rest.front() == ':' ? parse_integer(rest.substr(1)) : std::nullopt;
  if (!port || *port < 0 || *port > 65535) return std::nullopt;
  endpoint.port = static_cast<int>(*port);
  return endpoint;
}

Address::Address(const sockaddr* address, socklen_t size)
    : size_(std::min<socklen_t>(size, sizeof storage_)) {
  std::memcpy(&storage_, address, size_);
}

std::optional<Address> Address::numeric(const Endpoint& endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(endpoint.port);
  if (::getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found) != 0) return std::nullopt;
  const Address address(found->ai_addr, found->ai_addrlen);
  ::freeaddrinfo(found);
  return address;
}

std::optional<Address> Address::near_end(int socket) {
  return end_of(socket, ::getsockname);
}

std::optional<Address> Address::far_end(int socket) {
  return end_of(socket, ::getpeername);
}

Endpoint Address::endpoint() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(raw(), size_, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view text = host.data();
  constexpr std::string_view kMapped = "::ffff:";
  if (text.starts_with(kMapped) && contains(text, ".")) text.remove_prefix(kMapped.size());
  return {std::string(text), static_cast<int>(parse_integer(port.data()).value_or(0))};
}

std::optional<Address> Address::source_towards(const Address& far) {
  const os::Fd socket(::socket(far.raw()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket || ::connect(socket.get(), far.raw(), far.size()) != 0) return std::nullopt;
  return near_end(socket.get());
}

bool Address::is_loopback() const {
  const std::string host = endpoint().host;
  return host.starts_with("127.") || host == "::1";
}

// Binding would prove nothing where ip_nonlocal_bind is set, so this asks the routing table.
bool Address::is_local() const {
  const std::string host = endpoint().host;
  if (is_loopback() || host == "0.0.0.0" || host == "::") return true;
  const os::Fd probe(::socket(storage_.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || ::connect(probe.get(), raw(), size_) != 0) return false;
  const auto source = near_end(probe.get());
  if (source && source->endpoint().host == host) return true;
  // A second address in one subnet is reached from the first.
  const os::Fd bound(::socket(storage_.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto any_port = numeric({host, 0});
  return bound && any_port && storage_.ss_family == AF_INET &&
         ::bind(bound.get(), any_port->raw(), any_port->size()) == 0 &&
         ::connect(bound.get(), raw(), size_) == 0;
}

}  // namespace launch::net
