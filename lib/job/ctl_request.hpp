#pragma once

#include <optional>
#include <string>
#include <vector>

namespace launch::job {

/// What `launch ctl` was asked to do.
struct CtlRequest {
  std::string command;
  std::optional<std::string> job;  ///< a pid, a name, or the start of an id
  std::optional<std::string> role;
  int signal = 0;
  std::vector<int> ranks;  ///< whom to signal; empty is all
  bool json = false;
  bool watch = false;

  // For past runs.
  std::optional<std::string> history;  ///< their folder
  std::optional<std::string> html_file;
  bool arguments = false;  ///< that page shows their values
  bool all = false;

  bool is_about_records() const { return command == "history" || command == "show"; }
};

}  // namespace launch::job
