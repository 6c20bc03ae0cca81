#pragma once

#include "base/error.hpp"

namespace launch {

/// Asserts what only a bug of ours can break. It throws, so that the job is still cleaned up.
inline void ensure(bool holds, const char* rule) {
  if (!holds) throw launcher_error("a bug in launch broke this rule: {}", rule);
}

}  // namespace launch
