#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/environment.hpp"

namespace launch::plan {

/// What a rank that stands by may be told as late as its release: the hook pauses it before Python
/// reads one. lib/python/hook/early_guard.py has the same list.
constexpr std::array<std::string_view, 4> kLateVariables{
    "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE"};

/// What turns `foreseen` into `actual`; nothing if that cannot be done to a running process. A
/// wrapper may have read any variable unseen, and only the error file's name is of no use to one.
inline std::optional<Environment> late_changes(const Environment& foreseen,
                                               const Environment& actual, bool unwrapped) {
  if (foreseen.size() != actual.size()) return std::nullopt;
  Environment changes;
  for (const auto& [name, value] : actual) {
    if (lookup(foreseen, name) == value) continue;
    const bool late =
        unwrapped ? std::ranges::count(kLateVariables, name) > 0 : name == kLateVariables.back();
    if (!late) return std::nullopt;
    changes[name] = value;
  }
  return changes;
}

}  // namespace launch::plan
