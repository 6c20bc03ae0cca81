#pragma once

#include <optional>
#include <string>
#include <vector>

namespace launch::job {

/// What `launch ctl` was asked to do.
struct CtlRequest {
  std::string command;
  std::optional<std::string> job;  ///< a pid, or the start of a run id
  int signal = 0;
  std::vector<int> ranks;  ///< whom to signal; empty is all
  bool json = false;
  bool watch = false;
};

}  // namespace launch::job
