#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "job/spec.hpp"

/// A job as records and reports show it.
namespace launch::job {

/// That of --name, or else the training script's, whatever wrappers stand before it.
std::string name_of(const JobSpec& spec);

/// The program and its arguments, with their secrets hidden.
std::vector<std::string> shown_command(const JobSpec& spec, const Environment& env);

}  // namespace launch::job
