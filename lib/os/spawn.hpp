#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace launch::os {

/// All that a new process starts with. The descriptors are borrowed.
struct Launch {
  std::string path;
  std::vector<std::string> argv;
  std::vector<std::string> env;  ///< NAME=VALUE
  int stdin_fd = -1;
  int stdout_fd = -1;
  int stderr_fd = -1;
  std::vector<int> kept_fds;   ///< stay open, under the same numbers
  std::vector<int> cpus;       ///< empty leaves the affinity as it is
  bool cpus_required = false;  ///< fail, rather than run unbound, where affinity is forbidden
};

/// Makes them one at a time, so that many ranks do not each hold a copy of a long command line.
using LaunchOf = std::function<Launch(int local_rank)>;

/// Starts a process as the leader of a new session, with no blocked signals and our inherited
/// descriptor limit, to be killed if the calling thread dies. Returns once it has run exec.
/// Throws Error, with status 126 or 127 where the program is at fault.
pid_t spawn(const Launch& launch);

Error cannot_fork(int error);

}  // namespace launch::os
