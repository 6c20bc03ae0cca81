#include "report/timesheet.hpp"

#include <algorithm>
#include <numeric>

namespace launch::report {

namespace fact = supervise::fact;
using supervise::Phase;

Duration TimeSpent::total() const {
  return std::accumulate(parts_.begin(), parts_.end(), Duration());
}

// Start-up and hangs look like running while they last, and are rebooked once they are known.
void Timesheet::add(const supervise::Event& event) {
  advance(event.moment);
  Stretch& open = stretches_.back();
  if (const auto* changed = std::get_if<fact::PhaseChanged>(&event.fact)) {
    phase_ = changed->phase;
  } else if (std::holds_alternative<fact::WorldFormed>(event.fact)) {
    open.attempt = event.attempt;
    open.started_at = event.time;
  } else if (std::holds_alternative<fact::UnderWay>(event.fact)) {
    rebook(Activity::kRunning, Activity::kStartUp, Duration::max());
  } else if (const auto* ended = std::get_if<fact::AttemptEnded>(&event.fact)) {
    cut_short_ = ended->cut_short;
  } else if (const auto* judged = std::get_if<fact::Judged>(&event.fact)) {
    const auto& cause = judged->verdict.root_cause;
    Duration silence = cause ? cause->silence : Duration();
    silence -= rebook(Activity::kRunning, Activity::kHanging, silence);
    rebook(Activity::kStartUp, Activity::kHanging, silence);
    open.ended_at = event.time;
    stretches_.emplace_back();
    cut_short_ = true;
  }
}

void Timesheet::advance(TimePoint moment) {
  if (moment <= booked_until_) return;
  stretches_.back().spent[activity()] += moment - booked_until_;
  booked_until_ = moment;
}

TimeSpent Timesheet::sum() const {
  TimeSpent all;
  for (const auto& stretch : stretches_) {
    for (const auto& words : kActivities) all[words.activity] += stretch.spent[words.activity];
  }
  return all;
}

Activity Timesheet::activity() const {
  switch (phase_) {
    case Phase::kStarting:
      return meets_others_ && !stretches_.back().attempt ? Activity::kWaiting : Activity::kStartUp;
    case Phase::kRunning:
      return Activity::kRunning;
    case Phase::kFinished:  // if this node's ranks ended well, the others' still run
      return cut_short_ ? Activity::kStopping : Activity::kRunning;
    case Phase::kWaiting:
      return Activity::kBackOff;
    case Phase::kSuspended:
      return Activity::kSuspended;
    case Phase::kFailing:
    case Phase::kStopping:
    case Phase::kExiting:
      break;
  }
  return Activity::kStopping;
}

Duration Timesheet::rebook(Activity from, Activity to, Duration most) {
  TimeSpent& spent = stretches_.back().spent;
  const Duration moved = std::min(spent[from], most);
  spent[from] -= moved;
  spent[to] += moved;
  return moved;
}

}  // namespace launch::report
