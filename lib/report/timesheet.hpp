#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "supervise/event.hpp"

namespace launch::report {

/// What a job spends its time on, in the order of one attempt.
enum class Activity { kBackOff, kWaiting, kStartUp, kRunning, kHanging, kStopping, kSuspended };

struct ActivityWords {
  Activity activity;
  const char* key;    ///< in JSON
  const char* label;  ///< for people
  const char* basis;  ///< how we know
};

constexpr std::array<ActivityWords, 7> kActivities{{
    {Activity::kBackOff, "backoff", "back-off", "measured"},
    {Activity::kWaiting, "waiting", "waiting for nodes", "measured"},
    {Activity::kStartUp, "startup", "start-up", "estimated: until the ranks got under way"},
    {Activity::kRunning, "running", "running", "estimated: all that is left"},
    {Activity::kHanging, "hanging", "hanging unnoticed", "estimated: from the last progress"},
    {Activity::kStopping, "stopping", "stopping", "measured"},
    {Activity::kSuspended, "suspended", "suspended", "measured"},
}};

class TimeSpent {
 public:
  Duration& operator[](Activity activity) { return parts_.at(static_cast<int>(activity)); }
  Duration operator[](Activity activity) const { return parts_.at(static_cast<int>(activity)); }

  Duration total() const;
  Duration lost() const { return total() - (*this)[Activity::kRunning]; }

 private:
  std::array<Duration, kActivities.size()> parts_{};
};

/// The time from one verdict to the next: an attempt, with the wait before it.
struct Stretch {
  std::optional<int> attempt;  ///< none if no world was formed in it
  double started_at = 0;       ///< when it was
  double ended_at = 0;         ///< of the verdict; 0 before
  TimeSpent spent;
};

/// Books every moment of a job to exactly one activity, from the events of one node. The running
/// job and the reader of its record both use it, so they cannot disagree.
class Timesheet {
 public:
  /// A job that `meets_others` waits for them until it has a world.
  Timesheet(TimePoint start, bool meets_others)
      : booked_until_(start), meets_others_(meets_others) {}

  void add(const supervise::Event& event);

  /// Nothing has changed until `moment`.
  void advance(TimePoint moment);

  /// The last is still open.
  const std::vector<Stretch>& stretches() const { return stretches_; }
  const Stretch& last_judged() const { return stretches_.at(stretches_.size() - 2); }
  TimeSpent sum() const;

 private:
  Activity activity() const;
  Duration rebook(Activity from, Activity to, Duration most);

  TimePoint booked_until_;
  bool meets_others_;
  supervise::Phase phase_ = supervise::Phase::kStarting;
  bool cut_short_ = false;
  std::vector<Stretch> stretches_{1};
};

}  // namespace launch::report
