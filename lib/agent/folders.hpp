#pragma once

#include <optional>
#include <string>

#include "job/membership.hpp"
#include "job/spec.hpp"
#include "os/worker.hpp"

namespace launch::agent {

/// Makes --log-dir. Throws Error if it cannot be written.
void check_log_dir(const job::OutputSpec& spec);

/// torchrun's layout: `<log dir>/<run id>_<random>/attempt_<n>/<local rank>/`.
class LogFolders {
 public:
  LogFolders(os::Loop& loop, const job::OutputSpec& spec, std::string run_folder);

  /// Makes the folders of the attempt and of its ranks, if the job keeps logs. Calls `done` then,
  /// or once the disk has taken too long.
  void begin_attempt(const job::Membership& membership, int rank_count, os::Callback done);

  /// For the rank's TORCHELASTIC_ERROR_FILE.
  std::string error_file(int local_rank) const;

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
  bool made_ = false;  ///< the ranks' folders are there
  os::Worker worker_;
  os::Timer patience_;
};

}  // namespace launch::agent
