#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "job/spec.hpp"

/// A `JobSpec` as JSON, field for field. The form follows the struct, so it may change with each
/// release; what users keep is a job file.
namespace launch::job {

void to_json(nlohmann::json& json, const JobSpec& spec);
void from_json(const nlohmann::json& json, JobSpec& spec);

/// One line for LAUNCH_DEBUG. People paste such lines into bug reports, so it hides what may hold a
/// secret: the program's arguments, shell commands, and the values of --env and --rdzv-conf.
std::string describe(JobSpec spec);

}  // namespace launch::job
