#pragma once

#include <set>
#include <string>

#include "base/environment.hpp"
#include "job/spec.hpp"

namespace launch::cli {

/// Fills in from a scheduler's variables what the user left open. `given` holds the long names of
/// the options that flags, PET_* variables or the job file set, such as "nproc-per-node".
/// Throws Error where the two contradict each other.
void apply_scheduler(job::JobSpec& spec, const std::set<std::string>& given,
                     const Environment& env);

}  // namespace launch::cli
