#pragma once

#include "job/spec.hpp"

namespace launch::job {

/// Refuses options that contradict each other, or that would have no effect. Throws Error.
void validate(const JobSpec& spec);

}  // namespace launch::job
