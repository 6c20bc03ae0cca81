#include "cli/parse.hpp"

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/arguments.hpp"
#include "cli/config.hpp"
#include "cli/generate.hpp"
#include "cli/scheduler.hpp"
#include "cli/torchrun.hpp"
#include "job/shown.hpp"
#include "job/validate.hpp"

namespace launch::cli {
namespace {

std::vector<std::string> values_of(const Layer& layer, std::string_view name) {
  std::vector<std::string> values;
  for (const auto& setting : layer.settings) {
    if (setting.option->name == name) values.push_back(setting.value);
  }
  return values;
}

// What a setting decides: its option or, for NAME=VALUE, that one name.
std::string subject_of(const Setting& setting) {
  std::string subject(setting.option->name);
  if (setting.option->arity() != Arity::kRepeated) return subject;
  const std::string name = setting.value.substr(0, setting.value.find('='));
  return subject + " " + (subject == "payload" ? upper(name) : name);
}

// No shell has expanded a tilde that stands in a job file, or after "=".
void expand_home(std::string& path, const Environment& env) {
  const auto home = lookup_filled(env, "HOME");
  if (home && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, *home);
}

std::string with_home(const Setting& setting, const Environment& env) {
  std::string value = setting.value;
  if (setting.option->kind == Kind::kPath) expand_home(value, env);
  return value;
}

void expand_home_in_parts(job::JobSpec& spec, const Environment& env) {
  expand_home(spec.program.name, env);
  for (auto& source : spec.payloads.sources) expand_home(source.path, env);
  for (auto& [key, value] : spec.rendezvous.conf) expand_home(value, env);
}

std::vector<std::string> shown_options(const Layer& flags) {
  std::vector<std::string> words;
  for (const auto& [option, value, origin] : flags.settings) {
    const std::string flag = sformat("--{}", option->alias.empty() ? option->name : option->alias);
    if (option->arity() == Arity::kSwitch || option->arity() == Arity::kOptional) {
      words.push_back(value == "1" ? flag : flag + "=" + value);
    } else if (!option->has(Option::kSecret)) {
      words.insert(words.end(), {flag, value});
    } else {
      const bool named = option->kind == Kind::kAssignment;
      words.insert(words.end(),
                   {flag, value.substr(0, named ? value.find('=') + 1 : 0) + job::kHidden});
    }
  }
  return words;
}

// Layers come strongest first. A value that is overridden is never read, so it cannot be wrong.
std::set<std::string> apply_layers(const std::vector<Layer>& layers, const Environment& env,
                                   job::JobSpec& spec) {
  std::map<std::string, const Layer*> decided_by;
  std::set<std::string> given;
  for (const auto& layer : layers) {
    for (const auto& setting : layer.settings) {
      if (decided_by.emplace(subject_of(setting), &layer).first->second != &layer) continue;
      given.emplace(setting.option->name);
      try {
        if (setting.option->apply != nullptr) setting.option->apply(spec, with_home(setting, env));
      } catch (const Error& error) {
        throw usage_error("{}: {}", setting.origin, error.what());
      }
    }
    if (spec.program.name.empty() && !layer.command.empty()) {
      spec.program.name = layer.command.front();
      spec.program.args.assign(layer.command.begin() + 1, layer.command.end());
    }
  }
  return given;
}

}  // namespace

Invocation parse(const std::vector<std::string>& args, const Environment& env,
                 const FileReader& read_file, const Standing& standing) {
  const Layer flags = read_arguments(args);
  if (!values_of(flags, "help").empty()) return {.text = help_text()};
  if (!values_of(flags, "version").empty()) return {.text = sformat("launch {}\n", version())};
  for (const char* name : {"generate", "print-completion"}) {
    if (const auto kinds = values_of(flags, name); !kinds.empty())
      return {.text = generate(kinds.back())};
  }

  std::vector<Layer> layers{flags, read_variables(env)};
  auto files = values_of(flags, "config");
  if (const auto named = lookup_filled(env, "PET_CONFIG"); named && files.empty())
    files.push_back(*named);
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    expand_home(*file, env);
    layers.push_back(read_config(read_file(*file, kMaxConfigSize + 1), *file));
  }
  job::JobSpec spec;
  const auto given = apply_layers(layers, env, spec);
  spec.history.options = shown_options(flags);
  expand_home_in_parts(spec, env);
  apply_scheduler(spec, given, env, standing);
  follow_torchrun(spec, given, env);
  job::validate(spec);
  return {.spec = std::move(spec)};
}

}  // namespace launch::cli
