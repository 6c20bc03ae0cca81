#pragma once

#include <string>

#include "plan/plan.hpp"

/// What --dry-run prints. Both end in a newline.
namespace launch::plan {

/// For people, in 80 columns: a row for each rank, the command, the reasons and the warnings.
std::string render_table(const Plan& plan);

/// For programs. Bytes that are not UTF-8 become U+FFFD.
std::string render_json(const Plan& plan);

}  // namespace launch::plan
