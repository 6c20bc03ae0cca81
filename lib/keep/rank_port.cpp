#include "keep/rank_port.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/local_socket.hpp"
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
  return RankPort::Request{false, rank, numbers[1], static_cast<std::uint64_t>(numbers[2]),
                           numbers[3] != 0};
}

}  // namespace

RankPort::RankPort(os::Loop& loop, Serve serve, std::function<void(Piece)> on_kept)
    : loop_(loop), serve_(std::move(serve)), on_kept_(std::move(on_kept)) {
  const std::string name = "launch-keep/" + os::random_uuid();
  os::Fd listener = os::listen_locally(name, SOCK_SEQPACKET);
  if (!listener) return;
  name_ = name;
  acceptor_.emplace(loop, std::move(listener), [this](os::Fd socket) {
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
    const std::string_view packet(buffer.data(), got);
    const auto draft = std::exchange(client.draft, std::nullopt);
    if (packet == "done" && draft) {
      on_kept_(*draft);
    } else if (const auto request = parse_request(packet)) {
      client.waiting = request;
      try_to_serve(client);
    } else {
      os::send_with_fds(client.socket.get(), "error launch does not know this request; upgrade it",
                        {});
    }
  }
}

void RankPort::try_to_serve(Client& client) {
  std::optional<Reply> reply;
  try {
    reply = serve_(*client.waiting);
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
  for (auto& client : clients_) {
    if (client.draft) read_packets(client);
  }
}

void RankPort::close_all() {
  take_last_words();
  clients_.clear();
  if (acceptor_) acceptor_->drop_waiting();
}

}  // namespace launch::keep
