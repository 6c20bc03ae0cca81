#include "preload/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>

namespace launch::preload {
namespace {

constexpr std::size_t kMaxFds = 253;  // the kernel's limit for one call

ssize_t send_some(int socket, std::string_view bytes, std::span<const int> fds) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  const std::size_t size = fds.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(size));
  if (!fds.empty()) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(rights), fds.data(), size);
  }
  return ::sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

bool Channel::wait_for(short event, TimePoint deadline) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  pollfd entry{fd(), event, 0};
  return left > 0ms && ::poll(&entry, 1, static_cast<int>(left.count())) != 0;
}

bool Channel::send(const Message& message, Duration patience, const std::vector<int>& fds) {
  const TimePoint deadline = Clock::now() + patience;
  const std::string bytes = message.encode();
  std::string_view rest = bytes;
  std::span<const int> fds_left = fds;
  while (!rest.empty()) {
    // Each batch of descriptors needs a byte to travel with.
    const auto batch = fds_left.first(std::min(fds_left.size(), kMaxFds));
    const auto sent =
        send_some(fd(), batch.size() < fds_left.size() ? rest.substr(0, 1) : rest, batch);
    if (sent >= 0) {
      rest.remove_prefix(sent);
      fds_left = fds_left.subspan(batch.size());
    } else if (errno != EAGAIN || !wait_for(POLLOUT, deadline)) {
      closed_ = errno == EPIPE || errno == ECONNRESET;
      return false;
    }
  }
  return true;
}

std::optional<Message> Channel::receive(Duration patience) {
  const TimePoint deadline = Clock::now() + patience;
  std::array<char, 4096> buffer;
  while (true) {
    if (auto message = Message::take(inbox_)) return message;
    const auto got = ::recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got > 0) {
      inbox_.append(buffer.data(), got);
      continue;
    }
    closed_ = got == 0 || errno != EAGAIN;
    if (closed_ || !wait_for(POLLIN, deadline)) return std::nullopt;
  }
}

}  // namespace launch::preload
