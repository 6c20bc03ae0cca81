#pragma once

#include <optional>
#include <string>

#include "base/environment.hpp"
#include "job/membership.hpp"
#include "job/spec.hpp"

namespace launch::agent {

/// A private temporary folder for the job's own files. Both of the launcher's processes hold it,
/// so that it goes whichever of them is killed.
class RunFolder {
 public:
  /// Throws Error.
  explicit RunFolder(const Environment& env);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() { remove(); }

  const std::string& path() const { return path_; }
  void remove() const;

 private:
  std::string path_;
};

/// torchrun's layout: `<log dir>/<run id>_<random>/attempt_<n>/<local rank>/`.
class LogFolders {
 public:
  /// Throws Error if --log-dir cannot be written.
  LogFolders(const job::OutputSpec& spec, std::string run_folder);

  /// Makes the attempt's folder, if the job keeps logs. A failure gets one warning.
  void begin_attempt(const job::Membership& membership);

  /// Makes the rank's folder, and returns the path for its TORCHELASTIC_ERROR_FILE.
  std::string add_rank(int local_rank);

  /// /dev/null where there are no logs.
  const std::string& attempt_folder() const { return attempt_folder_; }

  /// Empty unless it outlives the job.
  std::string lasting_folder(int local_rank) const;

 private:
  void warn(const std::string& path, int error);

  std::string run_folder_;
  std::string root_;  ///< empty for no logs
  bool lasting_ = true;
  bool chosen_by_us_ = false;
  bool discards_errors_ = false;
  bool warned_ = false;
  std::optional<std::string> job_folder_;
  std::string attempt_folder_;
  int attempt_ = 0;
};

}  // namespace launch::agent
