#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "inspect/subject.hpp"
#include "job/spec.hpp"
#include "os/loop.hpp"
#include "supervise/progress.hpp"

namespace launch::inspect {

/// Makes a heartbeat file that nobody has touched yet. Throws Error.
void create_heartbeat_file(const std::string& path);

/// Watches this node's signs of progress. It looks only when a limit would run out, so neither
/// output nor heartbeats cost it anything.
class Watchdog {
 public:
  /// After `on_overdue`, it rests until `start` or `note_progress`.
  Watchdog(os::Loop& loop, const Subject& subject, const job::SupervisionSpec& spec,
           std::function<void(const supervise::Due&)> on_overdue);

  void start();
  void stop();

  /// Going on after a pause gives every rank its whole allowance again.
  void set_paused(bool paused);

  /// A rank on another node made progress at `time`, if at all.
  void note_progress(std::optional<TimePoint> time);

  /// Looks again; whether the limit has passed all the same.
  bool overdue();

  /// Those whose last heartbeat is well within the limit.
  std::set<int> beating_ranks();

  /// The latest sign from this rank.
  std::optional<TimePoint> last_progress(const LiveRank& rank);

 private:
  struct Beat {
    double file_time = 0;
    std::optional<TimePoint> time;
  };

  std::optional<TimePoint> last_beat(const LiveRank& rank);
  supervise::Due due();
  void check();

  const Subject& subject_;
  const job::SupervisionSpec& spec_;
  std::function<void(const supervise::Due&)> on_overdue_;
  os::Timer timer_;
  bool watching_ = false;
  bool paused_ = false;
  TimePoint excused_at_;
  TimePoint looked_at_;
  std::optional<TimePoint> first_beat_;
  std::optional<TimePoint> progress_elsewhere_;
  std::map<int, Beat> beats_;
};

}  // namespace launch::inspect
