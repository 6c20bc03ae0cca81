#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// What /proc says of other processes.
namespace launch::os {

struct ProcessInfo {
  char state = '?';  ///< as ps shows it: R, S, D, T, Z
  pid_t parent = 0;
  double cpu_seconds = 0;
  std::uint64_t resident_bytes = 0;
};

/// Whether /proc is mounted, and numbers processes as we do.
bool procfs_usable();

std::optional<ProcessInfo> process_info(pid_t pid);

/// Zombies too.
std::vector<pid_t> children_of(pid_t pid);

/// Parents before their children, leaving out the trees of the `spared`.
std::vector<pid_t> descendants_of(pid_t pid, const std::vector<pid_t>& spared = {});

bool catches_signal(pid_t pid, int signal);

/// The kernel function in which the process sleeps; empty if it runs or the kernel will not say.
std::string wait_channel(pid_t pid);

}  // namespace launch::os
