#include "agent/folders.hpp"

#include <unistd.h>

#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/self.hpp"
#include "output/relay.hpp"

namespace launch::agent {

void check_log_dir(const job::OutputSpec& spec) {
  if (!spec.log_dir || spec.log_dir == output::kNoLogs) return;
  // It may be shared; the job's folder in it is private.
  int error = os::make_folders(*spec.log_dir, 0777);
  if (error == 0 && ::access((*spec.log_dir + "/.").c_str(), W_OK) != 0) error = errno;
  if (error != 0)
    throw usage_error("--log-dir {}: cannot write there: {}", *spec.log_dir, errno_text(error));
}

LogFolders::LogFolders(const job::OutputSpec& spec, std::string run_folder)
    : run_folder_(std::move(run_folder)) {
  if (spec.log_dir == output::kNoLogs) {
    discards_errors_ = true;
  } else if (spec.log_dir) {
    root_ = os::absolute_path(*spec.log_dir);
  } else if (spec.tee.any() || spec.redirects.any()) {
    // Temporary logs go with the job, unless they hold something that the console does not show.
    lasting_ = spec.redirects.any() || spec.local_ranks_filter || !spec.stdout_filters.empty() ||
               !spec.stderr_filters.empty();
    chosen_by_us_ = lasting_;
    root_ = lasting_ ? os::parent_path(run_folder_) : run_folder_;
  }
}

void LogFolders::begin_attempt(const job::Membership& membership) {
  attempt_ = membership.attempt;
  attempt_folder_ = output::kNoLogs;
  if (root_.empty()) return;
  if (!job_folder_) {
    const std::string prefix =
        sformat("{}/{}_", root_, replace_all(membership.run_id.substr(0, 200), "/", "_"));
    // Where the disk is full, the folders are made with the first line that can be written.
    job_folder_ = os::make_unique_folder(prefix).value_or(prefix + os::random_uuid().substr(0, 8));
    if (chosen_by_us_) log::say("logs are in {}; --log-dir chooses the place", *job_folder_);
  }
  attempt_folder_ = sformat("{}/attempt_{}", *job_folder_, attempt_);
  os::make_folders(attempt_folder_);
}

std::string LogFolders::add_rank(int local_rank) {
  if (discards_errors_) return "";
  // A folder for each rank is worth its time only if there is something to keep.
  const std::string folder = sformat("{}/{}", attempt_folder_, local_rank);
  if (attempt_folder_ != output::kNoLogs && os::make_folders(folder) == 0)
    return folder + "/error.json";
  return sformat("{}/error_{}_{}.json", run_folder_, attempt_, local_rank);
}

std::string LogFolders::lasting_folder(int local_rank) const {
  return lasting_ && attempt_folder_ != output::kNoLogs
             ? sformat("{}/{}", attempt_folder_, local_rank)
             : "";
}

}  // namespace launch::agent
