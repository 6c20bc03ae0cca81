#include "supervise/progress.hpp"

#include <algorithm>

namespace launch::supervise {

std::optional<Duration> startup_allowance(const job::SupervisionSpec& spec) {
  constexpr Duration kLeastStartup = 30s;  // importing a framework from a cold disk
  if (!spec.hang_timeout) return std::nullopt;
  return spec.startup_timeout.value_or(std::max(*spec.hang_timeout, kLeastStartup));
}

Due hang_due(const Progress& progress, const job::SupervisionSpec& spec) {
  const Duration limit = *spec.hang_timeout;
  const Duration startup = startup_allowance(spec).value();
  const Due end_of_startup{progress.started + startup, startup};
  const auto later = [](const Due& a, const Due& b) { return a.time < b.time ? b : a; };

  if (!progress.first_beat) {
    if (!progress.last_output) return end_of_startup;
    TimePoint time = *progress.last_output + limit;
    if (spec.startup_timeout) time = std::max(time, end_of_startup.time);
    return {time, time - *progress.last_output};
  }
  Due first{TimePoint::max()};
  for (const auto& pulse : progress.running) {
    Due due{pulse.last_beat.value_or(*progress.first_beat) + limit, limit};
    if (!pulse.last_beat) due = later(due, end_of_startup);
    due.rank = pulse.rank;
    if (due.time < first.time) first = due;
  }
  return first;
}

}  // namespace launch::supervise
