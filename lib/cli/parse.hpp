#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "cli/scheduler.hpp"
#include "job/spec.hpp"

namespace launch::cli {

struct Invocation {
  job::JobSpec spec;
  std::optional<std::string> text;  ///< print this, such as the help, instead of running a job
};

/// Returns at most `limit` bytes of a file. Throws Error.
using FileReader = std::function<std::string(const std::string& path, std::size_t limit)>;

/// Flags win over PET_* variables, those over the job file, and that over the scheduler.
/// Throws Error.
Invocation parse(const std::vector<std::string>& args, const Environment& env,
                 const FileReader& read_file, const Standing& standing = {});

}  // namespace launch::cli
