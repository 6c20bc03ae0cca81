#pragma once

#include "base/environment.hpp"
#include "job/spec.hpp"
#include "plan/seats.hpp"

namespace launch::agent {

/// Reads as much of this machine (or of --topology) as the job needs, and places the ranks on it.
/// Runs before the loop, any thread and any other child. Throws Error.
plan::Placement survey(const job::JobSpec& spec, const Environment& env);

}  // namespace launch::agent
