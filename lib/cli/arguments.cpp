#include "cli/arguments.hpp"

#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/torchrun.hpp"

namespace launch::cli {
namespace {

Error unknown_option(const std::string& word, const std::string& name) {
  if (const auto advice = advice_on_foreign_option(name))
    return usage_error("{} is another launcher's option; {}", shorten(word, 60), *advice);
  const std::string hint = suggest_option(name, "--");
  return usage_error("unknown option {}{}", shorten(word, 60),
                     hint.empty() ? "; see launch --help" : hint);
}

const Option& resolve(const std::string& typed) {
  const std::string name = replace_all(typed, "_", "-");
  if (const Option* exact = find_option(name)) return *exact;
  std::vector<const Option*> torchruns;
  std::vector<const Option*> older;
  std::vector<const Option*> all;
  for (const auto& option : options()) {
    if (name.empty() || !option.name.starts_with(name)) continue;
    all.push_back(&option);
    if (!option.has(Option::kNewer)) older.push_back(&option);
    if (option.has(Option::kTorchrun)) torchruns.push_back(&option);
  }
  for (const auto* candidates : {&torchruns, &older, &all}) {
    if (candidates->size() == 1) return *candidates->front();
  }
  if (all.empty()) throw unknown_option("--" + typed, typed);
  std::vector<std::string> names;
  for (const auto* option : all) names.push_back(sformat("--{}", option->name));
  throw usage_error("--{} could be {}; spell it out", typed, join(names, " or "));
}

class Reader {
 public:
  explicit Reader(const std::vector<std::string>& args) : args_(args) {}

  Layer read() {
    while (next_ < args_.size() && args_[next_].size() > 1 && args_[next_].starts_with('-')) {
      const std::string& word = args_[next_++];
      if (word == "--") break;
      word.starts_with("--") ? read_long(word) : read_letters(word);
    }
    auto& command = layer_.command;
    command.assign(args_.begin() + next_, args_.end());
    // Commands written for torchrun put this here to keep it from reading the script's options.
    if (command.size() > 1 && command[1] == "--") command.erase(command.begin() + 1);
    return std::move(layer_);
  }

 private:
  void read_long(const std::string& word) {
    const auto equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    std::optional<std::string> attached;
    if (equals != std::string::npos) attached = word.substr(equals + 1);
    add(resolve(typed.substr(2)), typed, attached);
  }

  void read_letters(const std::string& word) {
    for (std::size_t at = 1; at < word.size(); ++at) {
      const Option* found = nullptr;
      for (const auto& option : options()) {
        if (option.letter != 0 && option.letter == word[at]) found = &option;
      }
      const std::string name = word.substr(1, word.find('=') - 1);
      if (found == nullptr || find_option(replace_all(name, "_", "-")) != nullptr ||
          advice_on_foreign_option(name)) {
        throw unknown_option(word, name);
      }
      const std::string typed{'-', word[at]};
      const std::string rest = word.substr(at + 1);
      if (found->arity() != Arity::kSwitch && !rest.empty()) {
        return add(*found, typed, rest.starts_with('=') ? rest.substr(1) : rest);
      }
      add(*found, typed, std::nullopt);
    }
  }

  void add(const Option& option, const std::string& typed, std::optional<std::string> value) {
    if (!value && (option.arity() == Arity::kSwitch || option.arity() == Arity::kOptional))
      value = "1";
    if (!value) {
      if (next_ == args_.size() || args_[next_].starts_with("--")) {
        throw usage_error("{} needs a value: {}", typed, option.value);
      }
      value = args_[next_++];
    }
    layer_.settings.push_back({&option, *value, typed});
  }

  const std::vector<std::string>& args_;
  std::size_t next_ = 0;
  Layer layer_;
};

}  // namespace

Layer read_arguments(const std::vector<std::string>& args) {
  return Reader(args).read();
}

Layer read_variables(const Environment& env) {
  Layer layer;
  const auto add = [&](const Option* option, const std::string& variable) {
    if (const auto value = lookup_filled(env, variable))
      layer.settings.push_back({option, *value, variable});
  };
  add(find_option("shutdown-timeout"), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  add(find_option("exit-barrier-timeout"), "TORCH_ELASTIC_EXIT_BARRIER_TIMEOUT");
  add(find_option("log-line-prefix-template"), "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  for (const auto& option : options()) {
    if (option.has(Option::kNoVariable | Option::kFlagOnly)) continue;
    add(&option, "PET_" + upper(replace_all(option.name, "-", "_")));
  }
  return layer;
}

}  // namespace launch::cli
