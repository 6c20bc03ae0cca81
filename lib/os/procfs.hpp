#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

/// What /proc says of other processes.
namespace launch::os {

struct ProcessInfo {
  char state = '?';  ///< as ps shows it: R, S, D, T, Z
  std::string name;  ///< of 15 characters at most
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  double cpu_seconds = 0;
  std::uint64_t resident_bytes = 0;
  std::int64_t start_ticks = 0;  ///< since the machine started; tells it from others of its pid
  bool has_execed = false;       ///< it is no mere fork of its parent
};

/// Whether /proc is mounted, and numbers processes as we do.
bool procfs_usable();

std::optional<ProcessInfo> process_info(pid_t pid);

/// CPU time is that of the process with all its descendants. Memory is that of the largest among
/// them, since forked workers share most of theirs.
ProcessInfo usage_of_tree(pid_t pid);

/// What the process has written to any descriptor, and read from a disk. Like its CPU time, this
/// includes the children that it has reaped.
std::uint64_t bytes_moved_by(pid_t pid);

/// Names this boot of this machine, and our pid namespace. Where two processes get the same name,
/// a pid means the same to both. Empty if unknown.
std::string pid_space();

/// Whether we number processes as the machine itself does, and not as a container.
bool has_hosts_pids();

/// Zombies too.
std::vector<pid_t> children_of(pid_t pid);

/// Parents before their children, leaving out the trees of the `spared`.
std::vector<pid_t> descendants_of(pid_t pid, const std::vector<pid_t>& spared = {});

/// For people: the program and its script, as in "python upload.py". Never other arguments, which
/// may be secrets.
std::string program_name(pid_t pid);

std::vector<std::string> command_line_of(pid_t pid);

/// The path of the file that the process runs; empty if the kernel will not say.
std::string executable_of(pid_t pid);

bool catches_signal(pid_t pid, int signal);
bool ignores_signal(pid_t pid, int signal);

/// What each of the process's descriptors leads to, as in "/dev/null" or "pipe:[123]".
std::map<int, std::string> descriptors_of(pid_t pid);

/// The inode of the pipe that the process has as `fd`.
std::optional<std::uint64_t> pipe_at(pid_t pid, int fd);

/// The inodes of its sockets, other than its standard streams.
std::vector<std::uint64_t> sockets_of(pid_t pid);

/// The far port of each TCP socket in our network, by inode. It is 0 for one that listens.
std::map<std::uint64_t, int> tcp_connections();

/// The kernel function in which the process sleeps; empty if it runs or the kernel will not say.
std::string wait_channel(pid_t pid);

}  // namespace launch::os
