#pragma once

#include "job/spec.hpp"

namespace launch::job {

/// Refuses options that contradict each other. Throws Error.
void validate(const JobSpec& spec);

}  // namespace launch::job
