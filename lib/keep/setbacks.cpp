#include "keep/setbacks.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.hpp"

namespace launch::keep {
namespace {

constexpr int kFailuresBeforeFallback = 3;

}  // namespace

// A rank that was killed from outside, or a node that was lost, says nothing about the state.
void Setbacks::note_failure(supervise::Reason reason, int exit_code) {
  using enum supervise::Reason;
  const bool from_outside =
      std::ranges::any_of(std::array{SIGHUP, SIGINT, SIGKILL, SIGTERM},
                          [&](int signal) { return exit_code == exit_status::of_signal(signal); });
  const bool by_itself =
      reason == kException || reason == kExit || reason == kSignal || reason == kHang;
  last_was_own_ = by_itself && !from_outside;
  if (last_was_own_) ++failures_;
}

std::optional<std::int64_t> Setbacks::consider(std::int64_t newest_step) {
  if (newest_step > furthest_) {
    // Only the failure that has just ended an attempt came after this step.
    failures_ = last_was_own_ ? 1 : 0;
    last_fallback_.reset();
  }
  furthest_ = std::max(newest_step, furthest_.value_or(newest_step));
  if (failures_ < kFailuresBeforeFallback) return std::nullopt;
  failures_ = 0;
  return std::min(newest_step, last_fallback_.value_or(newest_step));
}

void Setbacks::note_fallback(std::int64_t step) {
  last_fallback_ = step;
}

}  // namespace launch::keep
