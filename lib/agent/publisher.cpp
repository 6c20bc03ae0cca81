#include "agent/publisher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "os/files.hpp"
#include "os/self.hpp"
#include "supervise/judge.hpp"

namespace launch::agent {
namespace {

constexpr std::size_t kMostAttemptsReported = 1000;

void check_writable(const std::optional<std::string>& path, const char* option) {
  if (const int error = path ? os::check_replaceable(*path) : 0) {
    throw usage_error("{} {}: cannot write there: {}", option, *path, errno_text(error));
  }
}

}  // namespace

Publisher::Publisher(const job::JobSpec& spec, const Environment& env)
    : spec_(spec), env_(env), outcome_{.program = spec.program.name, .started_at = wall_time()} {
  check_writable(spec.report_file, "--report");
  check_writable(spec.junit_file, "--junit");
}

void Publisher::record(const supervise::Verdict& verdict) {
  restarts_before_ = std::exchange(outcome_.last, verdict).ledger.restarts;
  if (verdict.restart && verdict.root_cause) {
    log::say_line(report::restart_line(verdict, spec_.supervision.restarts.max_restarts));
  }
  if (!spec_.report_file || verdict.ranks.empty()) return;
  auto& attempts = outcome_.attempts;
  if (attempts.size() == kMostAttemptsReported) attempts.erase(attempts.begin());
  for (auto& rank : attempts.emplace_back(verdict).ranks) rank.last_lines = {};
}

void Publisher::overrule(const supervise::Interruption& why) {
  supervise::NodeResult result{.interruptions = {why}};
  if (why.host.empty()) result.interruptions[0].host = os::host_name();
  auto& last = outcome_.last;
  auto cause = supervise::judge({result}, {}, {}).root_cause;
  if (std::exchange(last.restart, false)) {
    // A restart that was announced but never began does not count.
    last.ledger.restarts = restarts_before_;
    last.ranks.clear();
    if (last.root_cause) cause->detail = "the last attempt: " + last.root_cause->headline + "\n";
  }
  last.root_cause = std::move(cause);
  last.exit_code = why.exit_code;
}

std::string Publisher::announce(bool first_node) const {
  auto verdict = outcome_.last;
  // A program that drives us shows the traceback itself.
  if (spec_.parent_fd && verdict.root_cause &&
      verdict.root_cause->reason == supervise::Reason::kException) {
    verdict.root_cause->detail.clear();
  }
  for (const auto& line : report::summary(verdict)) {
    log::say_line(line);
    if (!first_node) return "";
  }
  if (!verdict.root_cause || lookup(env_, "GITHUB_ACTIONS") != "true") return "";
  if (const auto path = lookup_filled(env_, "GITHUB_STEP_SUMMARY")) {
    const os::Fd file = os::open_file(*path, O_WRONLY | O_APPEND | O_CREAT);
    if (const int error =
            file ? os::write_all(file.get(), report::github_summary(verdict)) : errno) {
      log::say("cannot write the step summary to {}: {}", *path, errno_text(error));
    }
  }
  return report::github_annotation(verdict);
}

std::vector<ReportFile> Publisher::render_reports() {
  outcome_.ended_at = wall_time();
  std::vector<ReportFile> reports;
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
      os::replace_file(report.path, report.text);
    } catch (const Error& error) {
      errors.push_back(error);
    }
  }
  return errors;
}

int status_after(const std::vector<Error>& errors, int job_status) {
  for (const auto& error : errors) log::say_line(error.what());
  return job_status == 0 && !errors.empty() ? errors.front().status() : job_status;
}

}  // namespace launch::agent
