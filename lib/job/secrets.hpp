#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "job/spec.hpp"

/// Keeps secrets out of records and reports, which people mail. A secret is known by its place: it
/// follows a name such as `token` or `PGPASSWORD`, or is the password of an address.
namespace launch::job {

constexpr const char* kHidden = "(hidden)";

/// Those in the variables and the job's commands, which a rank may print without their names. The
/// longest come first.
std::vector<std::string> secrets_of(const JobSpec& spec, const Environment& env);

/// Hides these secrets, and any other that the text itself gives away as one.
std::string hide(std::string text, const std::vector<std::string>& secrets);

/// The same for the words of a command, where a name and its value may be two words.
std::vector<std::string> hide_in_words(const std::vector<std::string>& words,
                                       const std::vector<std::string>& secrets = {});

}  // namespace launch::job
