#pragma once

#include "base/environment.hpp"
#include "job/spec.hpp"

namespace launch::agent {

/// Runs the job, or prints its plan, and returns the exit status. Throws Error if not even the
/// reports can be written.
int run(const job::JobSpec& spec, const Environment& env);

}  // namespace launch::agent
