#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>

#include "base/time.hpp"

namespace launch::cluster {

/// Keeps the store of a job on one machine to the job's own users, since PyTorch unpickles some of
/// its keys. Those are the launcher's user, root, and any user as whom a process of the job runs.
class UserCheck {
 public:
  UserCheck();

  /// Takes a new TCP connection. Where the kernel names no owners, it admits all of this machine.
  bool admits(int socket);

 private:
  bool kernel_names_owners();
  bool is_of_the_job(uid_t user);

  std::set<uid_t> users_;
  bool kernel_names_owners_ = false;
  std::map<std::optional<uid_t>, TimePoint> refused_until_;
};

}  // namespace launch::cluster
