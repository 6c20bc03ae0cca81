#include "job/shown.hpp"

#include <algorithm>
#include <array>

#include "base/path.hpp"
#include "base/text.hpp"

namespace launch::job {
namespace {

// A shorter value, such as "1" or "true", would be found all over harmless text.
constexpr std::size_t kShortestSecret = 8;

bool names_a_secret(std::string_view name) {
  constexpr std::array kWords{"token", "key", "apikey", "secret", "password", "passwd"};
  const std::string last_word = lower(name.substr(name.find_last_of("-_.") + 1));
  return std::ranges::count(kWords, last_word) > 0;
}

}  // namespace

std::string name_of(const JobSpec& spec) {
  if (spec.history.name) return *spec.history.name;
  const auto main = std::ranges::find(spec.roles, false,
                                      [](const JobSpec& role) { return role.as_role.service; });
  if (main != spec.roles.end()) return main->role;
  std::string name = file_name(spec.program.name);
  if (name.ends_with(".py") && !spec.program.module) name.resize(name.size() - 3);
  return name;
}

std::vector<std::string> secrets_of(const JobSpec& spec, const Environment& env) {
  std::vector<std::string> secrets;
  const auto consider = [&](std::string_view name, std::string_view value) {
    value = trim(value);
    if (value.size() >= kShortestSecret && names_a_secret(name)) secrets.emplace_back(value);
  };
  for (const auto& [name, value] : env) consider(name, value);
  const auto search = [&](const JobSpec& part) {
    for (const auto& [name, value] : part.env) consider(name, value);
    const auto& args = part.program.args;
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (const auto equals = args[i].find('='); equals != std::string::npos) {
        consider(args[i].substr(0, equals), args[i].substr(equals + 1));
      } else if (args[i].starts_with('-') && i + 1 < args.size() &&
                 !args[i + 1].starts_with("--")) {
        consider(args[i], args[i + 1]);
      }
    }
  };
  search(spec);
  std::ranges::for_each(spec.roles, search);
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

std::string hide(std::string text, const std::vector<std::string>& secrets) {
  for (const auto& secret : secrets) {
    text = replace_all(text, secret, kHidden);
    if (!contains(text, secret.substr(0, kShortestSecret))) continue;
    // A long line may have been cut short in the middle of it.
    for (std::size_t kept = secret.size() - 1; kept >= kShortestSecret; --kept)
      text = replace_all(text, secret.substr(0, kept) + "...", kHidden);
  }
  return text;
}

std::vector<std::string> shown_command(const JobSpec& spec, const Environment& env) {
  if (!spec.roles.empty()) return {};
  const auto secrets = secrets_of(spec, env);
  std::vector<std::string> words{spec.program.name};
  for (const auto& word : spec.program.args) words.push_back(hide(word, secrets));
  return words;
}

}  // namespace launch::job
