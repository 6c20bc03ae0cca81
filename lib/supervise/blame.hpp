#pragma once

#include <optional>
#include <vector>

#include "supervise/outcome.hpp"

namespace launch::supervise {

struct Blame {
  RootCause cause;
  int exit_code = 1;
  double time = 0;  ///< of the earliest evidence
  bool firsthand =
      true;  ///< the rank failed by itself, rather than being inferred from its victims
};

/// The rank that brought the others down; nothing if none failed before being told to stop.
std::optional<Blame> blame(const std::vector<RankResult>& ranks);

}  // namespace launch::supervise
