#include "inspect/watchdog.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "os/files.hpp"

namespace launch::inspect {

void create_heartbeat_file(const std::string& path) {
  const os::Fd file = os::open_file(path, O_WRONLY | O_CREAT);
  const std::array<timespec, 2> never{};
  if (!file || ::futimens(file.get(), never.data()) != 0) throw system_failure("create " + path);
}

Watchdog::Watchdog(os::Loop& loop, const Subject& subject, const job::SupervisionSpec& spec,
                   std::function<void(const supervise::Due&)> on_overdue)
    : subject_(subject), spec_(spec), on_overdue_(std::move(on_overdue)), timer_(loop) {}

void Watchdog::start() {
  first_beat_.reset();
  progress_elsewhere_.reset();
  beats_.clear();
  looked_at_ = Clock::now();
  watching_ = spec_.hang_timeout.has_value();
  set_paused(paused_);
}

void Watchdog::stop() {
  watching_ = false;
  timer_.cancel();
}

void Watchdog::set_paused(bool paused) {
  paused_ = paused;
  timer_.cancel();
  excused_at_ = Clock::now();
  check();
}

void Watchdog::note_progress(std::optional<TimePoint> time) {
  progress_elsewhere_ = std::max(progress_elsewhere_, time);
  check();
}

std::optional<TimePoint> Watchdog::last_beat(const LiveRank& rank) {
  Beat& beat = beats_[rank.rank];
  const double file_time = os::modification_time(rank.heartbeat_file).value_or(beat.file_time);
  if (file_time != beat.file_time) {
    // The file's clock may be set or skewed, but the touch came after our last look.
    const TimePoint now = Clock::now();
    const double age = std::clamp(wall_time() - file_time, 0.0, to_seconds(now - looked_at_));
    beat = {file_time, now - from_seconds(age)};
    if (!first_beat_) first_beat_ = beat.time;
  }
  return beat.time;
}

std::optional<TimePoint> Watchdog::last_progress(const LiveRank& rank) {
  if (const auto beat = last_beat(rank)) return beat;
  return std::max(rank.output.out->last_output(), rank.output.err->last_output());
}

std::set<int> Watchdog::beating_ranks() {
  std::set<int> beating;
  for (const auto& rank : subject_.live_ranks()) {
    const auto beat = last_beat(rank);
    if (beat && Clock::now() - *beat < *spec_.hang_timeout / 2) beating.insert(rank.rank);
  }
  return beating;
}

supervise::Due Watchdog::due() {
  // A rank that waits for our reader is not hanging, and neither are those that wait for it.
  for (const auto& rank : subject_.live_ranks()) {
    excused_at_ =
        std::max({excused_at_, rank.output.out->last_stall(), rank.output.err->last_stall()});
  }
  const auto since_excuse = [this](std::optional<TimePoint> time) {
    return time ? std::optional(std::max(*time, excused_at_)) : time;
  };
  const TimePoint now = Clock::now();
  supervise::Progress progress{.started = excused_at_, .last_output = progress_elsewhere_};
  for (const auto& rank : subject_.live_ranks()) {
    progress.last_output = std::max(progress.last_output, last_progress(rank));
    if (!rank.status) progress.running.push_back({rank.rank, since_excuse(beats_[rank.rank].time)});
  }
  looked_at_ = now;
  progress.last_output = since_excuse(progress.last_output);
  progress.first_beat = since_excuse(first_beat_);
  return supervise::hang_due(progress, spec_);
}

bool Watchdog::overdue() {
  return watching_ && !paused_ && due().time <= Clock::now();
}

void Watchdog::check() {
  if (!watching_ || paused_) return;
  const auto next = due();
  const TimePoint now = Clock::now();
  // A first sign of life ends the start-up allowance, and may bring the deadline forward.
  timer_.start_at(std::min(next.time, now + *spec_.hang_timeout), [this] {
    const auto found = due();
    found.time <= Clock::now() ? on_overdue_(found) : check();
  });
}

}  // namespace launch::inspect
