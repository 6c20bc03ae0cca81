#pragma once

#include <optional>
#include <string>

#include "job/membership.hpp"
#include "job/spec.hpp"

namespace launch::agent {

/// Makes --log-dir. Throws Error if it cannot be written.
void check_log_dir(const job::OutputSpec& spec);

/// torchrun's layout: `<log dir>/<run id>_<random>/attempt_<n>/<local rank>/`.
class LogFolders {
 public:
  LogFolders(const job::OutputSpec& spec, std::string run_folder);

  /// Makes the attempt's folder, if the job keeps logs.
  void begin_attempt(const job::Membership& membership);

  /// Makes the rank's folder, and returns the path for its TORCHELASTIC_ERROR_FILE.
  std::string add_rank(int local_rank);

  /// /dev/null where there are no logs.
  const std::string& attempt_folder() const { return attempt_folder_; }

  /// Empty unless it outlives the job.
  std::string lasting_folder(int local_rank) const;

 private:
  std::string run_folder_;
  std::string root_;  ///< empty for no logs
  bool lasting_ = true;
  bool chosen_by_us_ = false;
  bool discards_errors_ = false;
  std::optional<std::string> job_folder_;
  std::string attempt_folder_;
  int attempt_ = 0;
};

}  // namespace launch::agent
