#include "keep/rank_port.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/local_socket.hpp"
#include "os/procfs.hpp"
#include "os/self.hpp"

namespace launch::keep {
namespace {

constexpr std::int64_t kLargestState = 1LL << 44;

std::optional<RankPort::Request> parse_request(std::string_view packet) {
  const auto words = split(packet, ' ');
  std::vector<std::int64_t> numbers;
  for (std::size_t i = 1; i < words.size(); ++i)
    numbers.push_back(parse_integer(words[i]).value_or(-1));
  if (numbers.empty() || std::ranges::min(numbers) < 0 ||
      numbers[0] > std::numeric_limits<int>::max())
    return std::nullopt;
  const auto rank = static_cast<int>(numbers[0]);
  if (words[0] == "restore") return RankPort::Request{.restores = true, .rank = rank};
  if (words[0] != "keep" || numbers.size() < 4 || numbers[2] > kLargestState) return std::nullopt;
  return RankPort::Request{.rank = rank,
                           .step = numbers[1],
                           .size = static_cast<std::uint64_t>(numbers[2]),
                           .replicated = numbers[3] != 0,
                           .digest = numbers.size() > 4 ? std::optional(numbers[4]) : std::nullopt};
}

bool has_hung_up(int socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP};
  return ::poll(&watched, 1, 0) > 0;
}

pid_t pid_of_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

}  // namespace

RankPort::RankPort(os::Loop& loop, Listener& listener) : loop_(loop), listener_(listener) {
  const std::string name = "launch-keep/" + os::random_uuid();
  os::Fd listening = os::listen_locally(name, SOCK_SEQPACKET);
  if (!listening) return;
  name_ = name;
  acceptor_.emplace(loop, std::move(listening), [this](os::Fd socket) {
    if (os::peer_is_this_user(socket.get()))
      listen(clients_.emplace(clients_.end(), loop_, std::move(socket)));
  });
}

void RankPort::listen(Clients::iterator client) {
  client->watch.when_readable(
      [this, client] { read_packets(*client) ? listen(client) : void(clients_.erase(client)); });
}

// Returns whether more may come.
bool RankPort::read_packets(Client& client) {
  std::array<char, 256> buffer{};
  while (true) {
    const auto got = ::recv(client.socket.get(), buffer.data(), buffer.size(), 0);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    take_packet(client, {buffer.data(), static_cast<std::size_t>(got)});
  }
}

void RankPort::take_packet(Client& client, std::string_view packet) {
  constexpr std::string_view kSound = "sound ";
  const auto draft = std::exchange(client.draft, std::nullopt);
  if (packet == "done" && draft) return listener_.on_done(client.rank.value(), *draft);
  if (packet == "unsound") return listener_.on_unsound();
  if (packet.starts_with(kSound) && client.rank)
    return listener_.on_sound(*client.rank,
                              parse_integer(packet.substr(kSound.size())).value_or(-1));
  client.waiting = parse_request(packet);
  if (client.waiting) return try_to_serve(client);
  os::send_with_fds(client.socket.get(), "error launch does not know this request; upgrade it", {});
}

void RankPort::set_ranks(std::map<pid_t, int> ranks) {
  ranks_ = std::move(ranks);
  serve_waiting();
}

void RankPort::identify(Client& client) {
  for (pid_t pid = client.rank ? 0 : pid_of_peer(client.socket.get()); pid > 1 && !client.rank;
       pid = os::process_info(pid).value_or(os::ProcessInfo()).parent) {
    if (ranks_.contains(pid)) client.rank = ranks_.at(pid);
  }
  Request& request = client.waiting.value();
  request.rank = client.rank.emplace(client.rank.value_or(request.rank));
  if (request.restores || client.keeps) return;
  for (const auto& other : clients_) {
    if (!other.keeps || other.rank != client.rank || has_hung_up(other.socket.get())) continue;
    throw launcher_error("another process of rank {} keeps its state; let launch start each rank",
                         request.rank);
  }
  client.keeps = true;
}

void RankPort::try_to_serve(Client& client) {
  if (ranks_.empty()) return;
  std::optional<Reply> reply;
  try {
    identify(client);
    reply = listener_.serve(client.waiting.value());
  } catch (const Error& error) {
    reply = {sformat("error {}", error.what())};
  }
  if (!reply) return;
  client.waiting.reset();
  client.draft = reply->draft;
  os::send_with_fds(client.socket.get(), reply->text,
                    reply->buffer ? std::vector{reply->buffer->fd()} : std::vector<int>());
}

void RankPort::serve_waiting() {
  for (auto& client : clients_) {
    if (client.waiting) try_to_serve(client);
  }
}

std::optional<RankPort::Request> RankPort::longest_waiting() const {
  std::optional<Request> longest;
  for (const auto& client : clients_) {
    if (client.waiting && (!longest || client.waiting->since < longest->since))
      longest = client.waiting;
  }
  return longest;
}

void RankPort::take_last_words() {
  for (auto& client : clients_) read_packets(client);
}

void RankPort::close_all() {
  take_last_words();
  clients_.clear();
  ranks_.clear();
  if (acceptor_) acceptor_->drop_waiting();
}

}  // namespace launch::keep
