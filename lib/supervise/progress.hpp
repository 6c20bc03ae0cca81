#pragma once

#include <optional>
#include <vector>

#include "base/time.hpp"
#include "job/spec.hpp"

/// When silence becomes a hang.
namespace launch::supervise {

struct Pulse {
  int rank = 0;
  std::optional<TimePoint> last_beat;
};

struct Progress {
  TimePoint started;
  std::optional<TimePoint> last_output;  ///< of any rank
  std::optional<TimePoint> first_beat;   ///< of any rank; from then on output no longer counts
  std::vector<Pulse> running;
};

struct Due {
  TimePoint time;           ///< it is a hang if nothing happens until then
  Duration silence{};       ///< how long nothing will then have happened
  std::optional<int> rank;  ///< whose heartbeat is the most overdue
};

/// None without --hang-timeout.
std::optional<Duration> startup_allowance(const job::SupervisionSpec& spec);

/// Needs `spec.hang_timeout`.
Due hang_due(const Progress& progress, const job::SupervisionSpec& spec);

}  // namespace launch::supervise
