#pragma once

#include <map>

#include "base/time.hpp"
#include "job/spec.hpp"
#include "supervise/outcome.hpp"

namespace launch::supervise {

/// What a signal to the launcher asks for.
enum class Meaning {
  kChildEnded,
  kLauncherKilled,
  kStop,
  kSuspend,
  kResume,
  kResize,
  kForRanks,  ///< such as SIGUSR1, which is only passed on
};

Meaning meaning_of(int signal, const job::SupervisionSpec& spec);

Interruption stopped_by(int signal);

/// A signal from scancel or systemd reaches both of the launcher's processes, and is one signal all
/// the same. Its arriving twice also shows that the ranks have had it.
class SignalMerger {
 public:
  enum class Way { kThroughGuard, kDirect };

  /// How long the twin of a signal is waited for before the signal is passed on.
  static constexpr Duration kTwinWindow = 250ms;

  /// Returns false if this is the twin of an earlier one.
  bool is_new(int signal, Way way, TimePoint now);

  bool came_just_now(int signal, TimePoint now) const;
  bool came_both_ways(int signal) const;

 private:
  struct Arrival {
    TimePoint time;
    Way way = Way::kDirect;
    bool twinned = false;
  };

  std::map<int, Arrival> last_;
};

}  // namespace launch::supervise
