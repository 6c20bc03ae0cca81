#pragma once

#include <cstdint>
#include <optional>

#include "supervise/outcome.hpp"

namespace launch::keep {

/// Notices a crash loop: a state from which the job fails again and again. Pure.
class Setbacks {
 public:
  /// After an attempt whose ranks have restored a state, or kept one.
  void note_failure(supervise::Reason reason, int exit_code);

  /// At each start, given the newest step there is. Returns the step below which to restore.
  std::optional<std::int64_t> consider(std::int64_t newest_step);

  /// The start that `consider` was asked about has gone back to this step.
  void note_fallback(std::int64_t step);

 private:
  std::optional<std::int64_t> furthest_;  ///< the job has not got beyond this step
  std::optional<std::int64_t> last_fallback_;
  int failures_ = 0;
  bool last_was_own_ = false;
};

}  // namespace launch::keep
