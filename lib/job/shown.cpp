#include "job/shown.hpp"

#include <algorithm>

#include "job/script_name.hpp"
#include "job/secrets.hpp"

namespace launch::job {
namespace {

std::vector<std::string> words_of(const ProgramSpec& program) {
  std::vector<std::string> words{program.name};
  words.insert(words.end(), program.args.begin(), program.args.end());
  return words;
}

}  // namespace

std::string name_of(const JobSpec& spec) {
  if (spec.history.name) return *spec.history.name;
  const auto main = std::ranges::find(spec.roles, false,
                                      [](const JobSpec& role) { return role.as_role.service; });
  if (main != spec.roles.end()) return main->role;
  auto words = words_of(spec.program);
  if (spec.program.module && !spec.program.run_path) words.insert(words.begin(), "-m");
  if (spec.program.module || spec.program.run_path) words.insert(words.begin(), "python");
  return script_name(words);
}

std::vector<std::string> shown_command(const JobSpec& spec, const Environment& env) {
  if (!spec.roles.empty()) return {};
  return hide_in_words(words_of(spec.program), secrets_of(spec, env));
}

}  // namespace launch::job
