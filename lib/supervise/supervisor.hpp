#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "base/time.hpp"
#include "job/spec.hpp"
#include "supervise/evidence.hpp"
#include "supervise/outcome.hpp"

namespace launch::supervise {

/// What the supervisor is told.
namespace event {
struct Started {
  int ranks = 0;
};
struct RankExited {
  Fate fate = Fate::kSuccess;
};
/// The ranks have exited, and so has all that was worth waiting for in their process groups.
struct GroupsEmpty {
  bool helpers_left = false;  ///< of ranks that exited by themselves
};
/// No process of the attempt is left.
struct Cleared {};
/// The attempt must stop. `signal` is what the ranks are sent; SIGKILL allows no grace.
struct Interrupted {
  Interruption why;
  int signal = SIGTERM;
};
struct Alarmed {
  Alarm alarm = Alarm::kStop;
};
struct Judged {
  bool restart = false;
  Duration delay{};
};
struct Suspended {};
struct Resumed {};
/// The time that `deadline` gave has come.
struct Tick {};
}  // namespace event

using Event = std::variant<event::Started, event::RankExited, event::GroupsEmpty, event::Cleared,
                           event::Interrupted, event::Alarmed, event::Judged, event::Suspended,
                           event::Resumed, event::Tick>;

/// What the supervisor wants done.
namespace action {
struct Join {};
struct Raise {
  Alarm alarm = Alarm::kStop;
};
/// Keep this for the attempt's result. The agent fills in the time, the host and the ranks meant.
struct Note {
  Interruption why;
};
struct SignalRanks {
  int signal = SIGTERM;
};
struct KillAll {};
/// Hand in the result. If `stuck`, some processes did not die.
struct Report {
  bool stuck = false;
};
/// The result is already in: tell the nodes that still run why they must stop.
struct Forward {
  Interruption why;
};
/// End the job with the last verdict, or with `why` if it came after that or in place of it.
struct Exit {
  std::optional<Interruption> why;
};
}  // namespace action

using Action = std::variant<action::Join, action::Raise, action::Note, action::SignalRanks,
                            action::KillAll, action::Report, action::Forward, action::Exit>;

/// One node's policy: when to wait, stop, kill and go again. Events and time in, actions out.
class Supervisor {
 public:
  enum class State {
    kJoining,  ///< the health check and the rendezvous
    kRunning,
    kListening,  ///< a victim has died; the culprit may still say why
    kStopping,   ///< ranks have their grace, or have exited and their helpers have a moment
    kKilling,
    kReporting,  ///< waiting for the verdict
    kBackingOff,
    kDone,
  };

  /// How long helpers, such as a `tee` or multiprocessing's clean-up, may outlast their ranks.
  static constexpr Duration kLinger = 100ms;
  /// How long SIGKILL may take. Releasing a GPU or much memory takes seconds.
  static constexpr Duration kKillLimit = 10s;

  /// Starts in kJoining: the first `Join` goes without saying.
  Supervisor(job::SupervisionSpec spec, TimePoint now);

  std::vector<Action> handle(const Event& event, TimePoint now);

  /// When it next needs a Tick.
  std::optional<TimePoint> deadline() const;

  State state() const { return state_; }

 private:
  void on(const event::Started& started);
  void on(const event::RankExited& exited);
  void on(const event::GroupsEmpty& empty);
  void on(const event::Cleared& cleared);
  void on(const event::Interrupted& interrupted);
  void on(const event::Alarmed& alarmed);
  void on(const event::Judged& judged);
  void on(const event::Suspended& suspended);
  void on(const event::Resumed& resumed);
  void on(const event::Tick& tick);

  bool ranks_undisturbed() const {
    return state_ == State::kRunning || state_ == State::kListening;
  }
  void enter(State state, std::optional<Duration> limit = std::nullopt);
  void start_exit_timer();
  void stop(int signal);
  void kill();
  void exit(std::optional<Interruption> why);

  job::SupervisionSpec spec_;
  State state_ = State::kJoining;
  int running_ = 0;
  bool rank_done_ = false;
  bool interrupted_by_user_ = false;
  std::optional<Interruption> late_;  ///< came after the result was handed in
  std::optional<TimePoint> job_deadline_;
  std::optional<TimePoint> state_deadline_;
  std::optional<TimePoint> exit_deadline_;
  std::optional<TimePoint> suspended_at_;
  TimePoint now_;
  std::vector<Action> actions_;
};

/// The word that `launch ctl` shows.
const char* name_of(Supervisor::State state);

}  // namespace launch::supervise
