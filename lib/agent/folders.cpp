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
namespace {

constexpr Duration kPatience = 10s;

bool make_rank_folders(const std::string& attempt_folder, int rank_count) {
  for (int local_rank = 0; local_rank < rank_count; ++local_rank) {
    if (os::make_folders(sformat("{}/{}", attempt_folder, local_rank)) != 0) return false;
  }
  return true;
}

}  // namespace

void check_log_dir(const job::OutputSpec& spec) {
  if (!spec.log_dir || spec.log_dir == output::kNoLogs) return;
  // It may be shared; the job's folder in it is private.
  int error = os::make_folders(*spec.log_dir, 0777);
  if (error == 0 && ::access((*spec.log_dir + "/.").c_str(), W_OK) != 0) error = errno;
  if (error != 0)
    throw usage_error("--log-dir {}: cannot write there: {}", *spec.log_dir, errno_text(error));
}

LogFolders::LogFolders(os::Loop& loop, const job::OutputSpec& spec, std::string run_folder)
    : run_folder_(std::move(run_folder)), worker_(loop), patience_(loop) {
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

void LogFolders::begin_attempt(const job::Membership& membership, int rank_count,
                               os::Callback done) {
  attempt_ = membership.attempt;
  attempt_folder_ = output::kNoLogs;
  made_ = false;
  if (root_.empty()) return done();
  if (!job_folder_) {
    job_folder_ =
        sformat("{}/{}_{}", root_, replace_all(membership.run_id.substr(0, 200), "/", "_"),
                os::random_uuid().substr(0, 8));
    if (chosen_by_us_) log::say("logs are in {}; --log-dir chooses the place", *job_folder_);
  }
  attempt_folder_ = sformat("{}/attempt_{}", *job_folder_, attempt_);
  // Folders that cannot be made now are made with the first line that can be written.
  patience_.start(kPatience, [this, done] {
    log::say("{} has not answered for {}; the ranks start without waiting for it", root_,
             format_duration(kPatience));
    done();
  });
  worker_.run(
      [folder = attempt_folder_, rank_count] { return make_rank_folders(folder, rank_count); },
      [this, attempt = attempt_, done = std::move(done)](bool made) {
        if (attempt != attempt_ || !patience_.pending()) return;
        patience_.cancel();
        made_ = made;
        done();
      });
}

std::string LogFolders::error_file(int local_rank) const {
  if (discards_errors_) return "";
  return made_ ? sformat("{}/{}/error.json", attempt_folder_, local_rank)
               : sformat("{}/error_{}_{}.json", run_folder_, attempt_, local_rank);
}

std::string LogFolders::lasting_folder(int local_rank) const {
  return lasting_ && attempt_folder_ != output::kNoLogs
             ? sformat("{}/{}", attempt_folder_, local_rank)
             : "";
}

}  // namespace launch::agent
