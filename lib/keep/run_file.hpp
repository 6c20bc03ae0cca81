#pragma once

#include <string>
#include <string_view>

#include "keep/run.hpp"

/// The file that says whose a --keep-dir is. docs/keep.md has its format, and
/// ranklaunch/_kept_files.py reads it too.
namespace launch::keep {

constexpr const char* kRunFile = "run.json";

/// It leaves out the rewinds that do not last.
std::string format_run_file(const Run& run);

/// Throws Error, with words that follow the file's name.
Run parse_run_file(std::string_view text);

}  // namespace launch::keep
