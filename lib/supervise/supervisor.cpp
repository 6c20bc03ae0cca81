#include "supervise/supervisor.hpp"

#include <array>
#include <utility>

#include "base/error.hpp"

namespace launch::supervise {

Supervisor::Supervisor(job::SupervisionSpec spec, TimePoint now)
    : spec_(std::move(spec)), now_(now) {
  if (spec_.timeout) job_deadline_ = now + *spec_.timeout;
}

std::vector<Action> Supervisor::handle(const Event& event, TimePoint now) {
  now_ = now;
  if (state_ != State::kDone) std::visit([this](const auto& happened) { on(happened); }, event);
  return std::exchange(actions_, {});
}

std::optional<TimePoint> Supervisor::deadline() const {
  if (suspended_at_ || state_ == State::kDone) return std::nullopt;
  std::optional<TimePoint> first;
  for (const auto& time : {job_deadline_, state_deadline_, exit_deadline_}) {
    if (time && (!first || *time < *first)) first = time;
  }
  return first;
}

void Supervisor::on(const event::Started& started) {
  if (state_ != State::kJoining) return;
  running_ = started.ranks;
  rank_done_ = false;
  enter(State::kRunning);
}

void Supervisor::on(const event::RankExited& exited) {
  if (!ranks_undisturbed()) return;
  --running_;
  if (exited.fate == Fate::kFailure) {
    actions_.emplace_back(action::Raise{Alarm::kStop});
    return stop(SIGTERM);
  }
  if (exited.fate == Fate::kVictim && state_ == State::kRunning) {
    actions_.emplace_back(action::Raise{Alarm::kSuspicion});
    enter(State::kListening, spec_.blame_timeout);
  }
  if (exited.fate == Fate::kSuccess && !rank_done_) {
    actions_.emplace_back(action::Raise{Alarm::kRankDone});
    start_exit_timer();
  }
  if (running_ == 0) enter(State::kStopping, kLinger);
}

void Supervisor::on(const event::GroupsEmpty& empty) {
  if (state_ != State::kStopping) return;
  empty.helpers_left ? enter(State::kStopping, kLinger) : kill();
}

void Supervisor::on(const event::Cleared& /*cleared*/) {
  if (state_ != State::kKilling) return;
  enter(State::kReporting);
  actions_.emplace_back(action::Report{});
}

void Supervisor::on(const event::Interrupted& interrupted) {
  const Interruption& why = interrupted.why;
  const bool keyboard = interrupted.signal == SIGINT;
  const bool at_once = interrupted.signal == SIGKILL || (keyboard && interrupted_by_user_);
  interrupted_by_user_ |= keyboard;
  // These are about ranks that run, and mean nothing once those are on their way out.
  const bool about_ranks = why.cause == Cause::kHang || why.cause == Cause::kRestartRequest;

  if (ranks_undisturbed()) {
    actions_.emplace_back(action::Note{why});
    actions_.emplace_back(action::Raise{Alarm::kStop});
    stop(at_once ? SIGKILL : interrupted.signal);
  } else if (about_ranks) {
    return;
  } else if (state_ == State::kStopping || state_ == State::kKilling) {
    actions_.emplace_back(action::Note{why});
    if (at_once && state_ == State::kStopping) kill();
  } else if (state_ == State::kReporting && !at_once) {
    if (late_) return;
    late_ = why;
    actions_.emplace_back(action::Forward{why});
  } else {
    exit(late_.value_or(why));
  }
}

void Supervisor::on(const event::Alarmed& alarmed) {
  if (alarmed.alarm == Alarm::kKill && (ranks_undisturbed() || state_ == State::kStopping)) kill();
  if (!ranks_undisturbed()) return;
  if (alarmed.alarm == Alarm::kStop) stop(SIGTERM);
  if (alarmed.alarm == Alarm::kRankDone) start_exit_timer();
  if (alarmed.alarm == Alarm::kSuspicion && state_ == State::kRunning) {
    enter(State::kListening, spec_.blame_timeout);
  }
}

void Supervisor::on(const event::Judged& judged) {
  if (state_ != State::kReporting && state_ != State::kJoining && state_ != State::kBackingOff)
    return;
  if (late_ || !judged.restart) return exit(late_);
  if (state_ == State::kReporting) enter(State::kBackingOff, judged.delay);
}

void Supervisor::on(const event::Suspended& /*suspended*/) {
  if (!suspended_at_) suspended_at_ = now_;
}

// Ranks get the whole of their allowances; only --timeout is a limit on the clock.
void Supervisor::on(const event::Resumed& /*resumed*/) {
  if (!suspended_at_) return;
  for (auto* time : {&state_deadline_, &exit_deadline_}) {
    if (*time) **time += now_ - *suspended_at_;
  }
  suspended_at_.reset();
}

void Supervisor::on(const event::Tick& /*tick*/) {
  if (suspended_at_) return;
  const auto expire = [this](std::optional<TimePoint>& time) {
    return time && *time <= now_ && std::exchange(time, std::nullopt);
  };
  const auto out_of_time = [this](Cause cause, std::string message) {
    on(event::Interrupted{{cause, exit_status::kTimeLimit, std::move(message)}});
  };
  if (expire(job_deadline_)) {
    out_of_time(Cause::kTimeout,
                "the job reached its --timeout of " + format_duration(*spec_.timeout));
  }
  if (expire(exit_deadline_)) {
    out_of_time(Cause::kExitTimeout,
                sformat("still ran {} after the first rank exited 0 (--exit-timeout)",
                        format_duration(*spec_.exit_timeout)));
  }
  if (!expire(state_deadline_)) return;
  if (state_ == State::kListening) {
    actions_.emplace_back(action::Raise{Alarm::kStop});
    stop(SIGTERM);
  } else if (state_ == State::kStopping) {
    kill();
  } else if (state_ == State::kKilling) {
    enter(State::kReporting);
    actions_.emplace_back(action::Report{.stuck = true});
  } else if (state_ == State::kBackingOff) {
    enter(State::kJoining);
    actions_.emplace_back(action::Join{});
  }
}

void Supervisor::enter(State state, std::optional<Duration> limit) {
  state_ = state;
  state_deadline_.reset();
  if (limit) state_deadline_ = suspended_at_.value_or(now_) + *limit;
  if (state != State::kRunning) exit_deadline_.reset();
}

void Supervisor::start_exit_timer() {
  if (std::exchange(rank_done_, true) || !spec_.exit_timeout || state_ != State::kRunning) return;
  exit_deadline_ = suspended_at_.value_or(now_) + *spec_.exit_timeout;
}

void Supervisor::stop(int signal) {
  if (signal == SIGKILL) return kill();
  if (running_ == 0) return enter(State::kStopping, kLinger);
  suspended_at_.reset();  // a stopped process cannot act on the signal, so it is woken too
  enter(State::kStopping, spec_.shutdown_timeout);
  actions_.emplace_back(action::SignalRanks{signal});
}

void Supervisor::kill() {
  suspended_at_.reset();
  enter(State::kKilling, kKillLimit);
  actions_.emplace_back(action::KillAll{});
}

void Supervisor::exit(std::optional<Interruption> why) {
  enter(State::kDone);
  actions_.emplace_back(action::Exit{std::move(why)});
}

const char* name_of(Supervisor::State state) {
  constexpr std::array kNames{"starting", "running",  "failing", "stopping",
                              "stopping", "finished", "waiting", "exiting"};
  return kNames.at(static_cast<std::size_t>(state));
}

}  // namespace launch::supervise
