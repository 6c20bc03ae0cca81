#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "job/spec.hpp"

/// A job as records and reports show it. People mail those, so secrets stay out.
namespace launch::job {

constexpr const char* kHidden = "(hidden)";

/// That of --name, or else the program's.
std::string name_of(const JobSpec& spec);

/// The values of those variables, and of those options of the program, whose names end in a word
/// such as TOKEN, KEY or PASSWORD. The longest come first.
std::vector<std::string> secrets_of(const JobSpec& spec, const Environment& env);

std::string hide(std::string text, const std::vector<std::string>& secrets);

/// The program and its arguments.
std::vector<std::string> shown_command(const JobSpec& spec, const Environment& env);

}  // namespace launch::job
