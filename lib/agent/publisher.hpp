#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "job/spec.hpp"
#include "report/report.hpp"

namespace launch::agent {

struct ReportFile {
  std::string path;
  std::string text;
};

/// Returns an error for each that could not be written.
std::vector<Error> write_reports(const std::vector<ReportFile>& reports);

/// Says the errors, and returns the exit status, which is not 0 if there were any.
int status_after(const std::vector<Error>& errors, int job_status);

/// Keeps the job's history, and tells the user, the report files and CI how it ended.
class Publisher {
 public:
  /// Throws Error if a report could not be written.
  Publisher(const job::JobSpec& spec, const Environment& env);

  void set_run_id(std::string run_id) { outcome_.run_id = std::move(run_id); }

  /// Notes a verdict, and announces the restart that it calls for.
  void record(const supervise::Verdict& verdict);

  /// Replaces the last verdict's cause and status, for an end that came from outside any attempt.
  void overrule(const supervise::Interruption& why);

  /// Says how the job ended: all of it on the first node, one line on the others.
  /// Returns text for standard output.
  std::string announce(bool first_node) const;

  std::vector<ReportFile> render_reports();

  const supervise::Verdict& verdict() const { return outcome_.last; }

 private:
  const job::JobSpec& spec_;
  const Environment& env_;
  report::Outcome outcome_;
  int restarts_before_ = 0;
};

}  // namespace launch::agent
