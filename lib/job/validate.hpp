#pragma once

#include <set>
#include <string>

#include "job/spec.hpp"

namespace launch::job {

/// Refuses options that contradict each other, or that would have no effect. `given` names those
/// that the user set, as opposed to defaults. Throws Error.
void validate(const JobSpec& spec, const std::set<std::string>& given);

}  // namespace launch::job
