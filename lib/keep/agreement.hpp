#pragma once

#include <optional>
#include <vector>

#include "base/time.hpp"
#include "keep/messages.hpp"

namespace launch::keep {

/// It outlasts attempts, or a job that fails often would never save, nor prune.
struct LastSave {
  std::optional<Version> version;  ///< the newest that is known to be whole on the disk
  TimePoint tried;                 ///< or when the job began
};

/// The leader's decisions during one attempt: which version all ranks have kept, and which is next
/// to be copied and saved. One of each is under way at a time, so a slow link or disk costs a
/// failure more steps, and the training nothing. Pure.
class Agreement {
 public:
  struct Settings {
    bool copies = false;
    std::optional<Duration> save_every;  ///< none without --keep-dir
  };

  Agreement(Settings settings, std::optional<Version> restored, LastSave last_save);

  /// Takes every node's answer to the current pins.
  void hear(const std::vector<Status>& statuses, TimePoint now);

  const Pins& pins() const { return pins_; }
  const LastSave& last_save() const { return last_save_; }

  /// The last save but one: the disk keeps two, in case the newer is damaged.
  const std::optional<Version>& prune_before() const { return prune_before_; }

 private:
  void agree(const std::vector<Status>& statuses);
  void go_on_copying(const std::vector<Status>& statuses, TimePoint now);
  void go_on_saving(const std::vector<Status>& statuses, TimePoint now);

  Settings settings_;
  Pins pins_;
  LastSave last_save_;
  std::optional<Version> prune_before_;
  TimePoint next_copy_;
};

/// The launchers whose pieces `launcher` holds copies of: on other hosts, if there are any.
std::vector<int> copied_by(int launcher, const std::vector<Seat>& seats, int copies);

}  // namespace launch::keep
