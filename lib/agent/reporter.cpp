#include "agent/reporter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "os/files.hpp"
#include "os/self.hpp"
#include "supervise/judge.hpp"
#include "supervise/testimony.hpp"

namespace launch::agent {
namespace {

constexpr std::size_t kMostAttemptsReported = 1000;

void check_writable(const std::optional<std::string>& path, const char* option) {
  if (const int error = path ? os::check_replaceable(*path) : 0) {
    throw usage_error("{} {}: cannot write there: {}", option, *path, errno_text(error));
  }
}

void append_step_summary(const ReportFile& summary) {
  const os::Fd file = os::open_file(summary.path, O_WRONLY | O_APPEND | O_CREAT);
  if (const int error = file ? os::write_all(file.get(), summary.text) : errno)
    throw Error(
        0, sformat("cannot write the step summary to {}: {}", summary.path, errno_text(error)));
}

}  // namespace

Reporter::Reporter(const job::JobSpec& spec, const Environment& env)
    : spec_(spec), env_(env), outcome_{.program = spec.program.name, .started_at = wall_time()} {
  check_writable(spec.report_file, "--report");
  check_writable(spec.junit_file, "--junit");
}

void Reporter::follow(supervise::EventStream& events) {
  namespace fact = supervise::fact;
  events.on<fact::WorldFormed>(
      [this](const auto& world, const auto&) { outcome_.run_id = world.membership.run_id; });
  events.on<fact::Judged>([this](const auto& judged, const auto&) { record(judged.verdict); });
  events.on<fact::GroupEnded>([this](const auto& ended, const auto&) {
    if (ended.why) overrule(*ended.why);
  });
}

void Reporter::record(const supervise::Verdict& verdict) {
  restarts_before_ = std::exchange(outcome_.last, verdict).ledger.restarts;
  recurrence_.add(verdict);
  if (auto& cause = outcome_.last.root_cause; cause && cause->rank && cause->remark.empty())
    cause->remark = recurrence_.remark();
  if (!spec_.report_file || verdict.ranks.empty()) return;
  auto& attempts = outcome_.attempts;
  if (attempts.size() == kMostAttemptsReported) attempts.erase(attempts.begin());
  for (auto& rank : attempts.emplace_back(verdict).ranks) rank.last_lines = {};
}

void Reporter::overrule(const supervise::Interruption& why) {
  const auto located = supervise::locate(why, wall_time(), os::host_name(), {});
  outcome_.last = supervise::overrule(outcome_.last, located, restarts_before_);
}

std::string Reporter::announce(bool speaks_for_job) {
  auto verdict = outcome_.last;
  // A program that drives us shows the traceback itself.
  if (spec_.parent_fd && verdict.root_cause &&
      verdict.root_cause->reason == supervise::Reason::kException) {
    verdict.root_cause->detail.clear();
  }
  for (const auto& line : report::summary(verdict)) {
    log::error("{}", line);
    if (!speaks_for_job) return "";
  }
  if (!verdict.root_cause || lookup(env_, "GITHUB_ACTIONS") != "true") return "";
  if (const auto path = lookup_filled(env_, "GITHUB_STEP_SUMMARY"))
    step_summary_ = {*path, report::github_summary(verdict), true};
  return report::github_annotation(verdict);
}

std::vector<ReportFile> Reporter::render_reports() {
  outcome_.ended_at = wall_time();
  std::vector<ReportFile> reports;
  if (step_summary_) reports.push_back(*std::exchange(step_summary_, std::nullopt));
  if (spec_.report_file) reports.push_back({*spec_.report_file, report::to_json(outcome_)});
  if (spec_.junit_file) reports.push_back({*spec_.junit_file, report::to_junit(outcome_)});
  const auto error_file = lookup_filled(env_, "TORCHELASTIC_ERROR_FILE");
  if (error_file && outcome_.last.root_cause)
    reports.push_back({*error_file, report::to_error_file(outcome_)});
  return reports;
}

std::vector<Error> write_reports(const std::vector<ReportFile>& reports) {
  std::vector<Error> errors;
  for (const auto& report : reports) {
    try {
      report.is_step_summary ? append_step_summary(report)
                             : os::replace_file(report.path, report.text);
    } catch (const Error& error) {
      errors.push_back(error);
    }
  }
  return errors;
}

int status_after(const std::vector<Error>& errors, int job_status) {
  for (const auto& error : errors) {
    log::error("{}", error.what());
    if (job_status == 0) job_status = error.status();
  }
  return job_status;
}

}  // namespace launch::agent
