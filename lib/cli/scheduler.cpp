#include "cli/scheduler.hpp"

namespace launch::cli {

void apply_scheduler(job::JobSpec& /*spec*/, const std::set<std::string>& /*given*/,
                     const Environment& /*env*/) {}

}  // namespace launch::cli
