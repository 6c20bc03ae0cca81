#pragma once

#include <cstdint>
#include <map>

namespace launch::os {

struct TcpTraffic {
  std::uint64_t carried = 0;  ///< bytes that the peer has taken, and bytes that it has sent
  std::uint64_t queued = 0;   ///< bytes that either end has yet to take
};

/// Of each TCP connection in our network, by its socket's inode; empty if the kernel will not say.
/// /proc/PID/io counts neither `send` nor `recv`.
std::map<std::uint64_t, TcpTraffic> tcp_traffic();

}  // namespace launch::os
