#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "keep/messages.hpp"
#include "supervise/outcome.hpp"

/// Which version an attempt starts from. Pure.
namespace launch::keep {

struct Restoration {
  std::optional<Version> version;      ///< the newest that every rank can be given
  std::vector<Move> moves;             ///< the next to be made; none once every rank has its piece
  std::optional<Version> newest_seen;  ///< whole or not
};

/// `stock` is by launcher. With `below_step`, only earlier steps count.
Restoration plan_restoration(const std::vector<Status>& stock,
                             std::optional<std::int64_t> below_step = {});

/// The versions that are whole on the nodes' disks, and fit this world; newest first.
std::vector<Version> whole_on_disk(const std::vector<Status>& stock);

/// Whether there is even one file of a save that fits this world.
bool has_any_on_disk(const std::vector<Status>& stock);

/// Notices a state from which the job fails again and again.
class Setbacks {
 public:
  /// After an attempt whose ranks have restored a state.
  void note_failure(supervise::Reason reason, int exit_code);

  /// At each start, given the newest step there is. Returns the step below which to restore.
  std::optional<std::int64_t> consider(std::int64_t newest_step);

  /// The start that `consider` was asked about has gone back to this step.
  void note_fallback(std::int64_t step);

 private:
  std::optional<std::int64_t> furthest_;  ///< the job has not got beyond this step
  std::optional<std::int64_t> last_fallback_;
  int failures_ = 0;
};

}  // namespace launch::keep
