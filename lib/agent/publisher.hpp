#pragma once

#include <functional>
#include <string>

#include "base/environment.hpp"
#include "job/spec.hpp"
#include "report/report.hpp"

namespace launch::agent {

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

  /// Returns the exit status, which is not 0 if a report could not be written.
  /// Reports for the console go to `print`, if given, to take their turn behind the ranks' output.
  using Print = std::function<void(int fd, const std::string&)>;
  int write_reports(const Print& print = {});

  const supervise::Verdict& verdict() const { return outcome_.last; }

 private:
  const job::JobSpec& spec_;
  const Environment& env_;
  report::Outcome outcome_;
  int restarts_before_ = 0;
};

}  // namespace launch::agent
