#include "cli/config.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/config_text.hpp"

namespace launch::cli {
namespace {

using Json = nlohmann::json;

// One key of the file, with its values as text.
struct Entry {
  enum class Shape { kNull, kScalar, kBoolean, kList, kObject };
  std::string key;
  std::size_t line = 0;
  Shape shape = Shape::kNull;
  std::vector<std::string> names;  ///< of an object's values
  std::vector<std::string> values;
};

// The event interface is the one that keeps repeated keys, and that can be asked for a position.
class EntryReader final : public Json::json_sax_t {
 public:
  EntryReader(const std::string& text, std::string_view file_name)
      : text_(text), file_name_(file_name), stream_(text) {}

  std::vector<Entry> read() {
    Json::sax_parse(stream_, this);
    return std::move(entries_);
  }

  bool null() override {
    if (depth_ != 1)
      throw error(depth_ == 0 ? kNotAnObject : "null has no meaning here; leave it out");
    return true;
  }
  bool boolean(bool value) override {
    return add(value ? "true" : "false", Entry::Shape::kBoolean);
  }
  bool number_integer(number_integer_t value) override { return add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& as_typed) override {
    return add(as_typed);
  }
  bool string(string_t& value) override { return add(checked(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return descend(Entry::Shape::kObject); }
  bool start_array(std::size_t /*size*/) override { return descend(Entry::Shape::kList); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool key(string_t& name) override {
    if (depth_ == 1) {
      entries_.push_back({.key = name, .line = line()});
      names_.clear();
    } else if (names_.insert(name).second) {
      entries_.back().names.push_back(checked(name));
    } else {
      throw error(sformat("\"{}\" is given twice", shorten(name, 60)));
    }
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& cause) override {
    const std::string_view message = cause.what();
    const auto dash = message.find(" - ");
    const auto detail = dash == std::string_view::npos ? message : message.substr(dash + 3);
    throw usage_error("{}:{}: not valid JSON: {}", file_name_, line_at(text_, position - 1),
                      contains(detail, "UTF-8") ? "save the file as UTF-8" : shorten(detail, 120));
  }

 private:
  static constexpr const char* kNotAnObject = R"(a job file is one object, as in {"nproc": 8})";

  std::size_t line() {
    const auto read =
        static_cast<std::size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    const std::size_t upto = std::max(read, counted_ + 1) - 1;
    line_ += line_at(std::string_view(text_).substr(counted_), upto - counted_) - 1;
    counted_ = upto;
    return line_;
  }

  Error error(std::string_view cause) {
    return usage_error("{}:{}: {}", file_name_, line(), cause);
  }

  std::string checked(const std::string& text) {
    if (text.find('\0') != std::string::npos) throw error("a program cannot be given \\u0000");
    return text;
  }

  bool add(const std::string& value, Entry::Shape shape = Entry::Shape::kScalar) {
    if (depth_ == 0) throw error(kNotAnObject);
    if (depth_ == 1) entries_.back().shape = shape;
    entries_.back().values.push_back(value);
    return true;
  }

  bool descend(Entry::Shape shape) {
    if (depth_ == 0 && shape != Entry::Shape::kObject) throw error(kNotAnObject);
    if (depth_ == 2)
      throw error("nested too deeply; a value may be a list or an object of plain values");
    if (++depth_ == 2) entries_.back().shape = shape;
    return true;
  }

  const std::string& text_;
  std::string_view file_name_;
  std::istringstream stream_;
  std::vector<Entry> entries_;
  std::set<std::string> names_;
  int depth_ = 0;
  std::size_t line_ = 1;
  std::size_t counted_ = 0;
};

// "nprocPerNode", "NPROC_PER_NODE" and "--nproc-per-node" are one key.
std::string bare(std::string_view key) {
  std::string letters = lower(key);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == ' '; });
  return letters;
}

const Option* option_for(const std::string& bare_key) {
  for (const auto& option : options()) {
    if (bare(option.name) == bare_key || (!option.alias.empty() && option.alias == bare_key))
      return &option;
  }
  return nullptr;
}

// The values as they would be written on the command line.
std::vector<std::string> spell(const Option& option, Entry entry, const std::string& origin) {
  const bool by_rank = option.kind == Kind::kStreams;
  if (entry.shape == Entry::Shape::kObject) {
    if (!option.takes_object()) {
      throw usage_error("{}: expected {}, not an object", origin,
                        option.kind == Kind::kSwitch ? "true or false" : option.value);
    }
    for (std::size_t i = 0; i < entry.values.size(); ++i) {
      entry.values[i].insert(0, entry.names[i] + (by_rank ? ":" : "="));
    }
  }
  const bool takes_boolean = option.arity() == Arity::kSwitch || option.arity() == Arity::kOptional;
  if (entry.shape == Entry::Shape::kBoolean && !takes_boolean) {
    throw usage_error("{}: expected {}, not {}", origin, option.value, entry.values[0]);
  }
  // 8.0 is what a program that has only floats writes for 8, but a name may end like that too.
  for (auto& value : entry.values) {
    if (!value.ends_with(".0") || option.takes_free_text()) continue;
    if (parse_integer(value.substr(0, value.size() - 2))) value.resize(value.size() - 2);
  }
  const bool several = entry.shape == Entry::Shape::kList || entry.shape == Entry::Shape::kObject;
  if (option.arity() == Arity::kRepeated || !several) return entry.values;
  if (!option.takes_list()) throw usage_error("{}: expected one value, not a list", origin);
  if (option.kind == Kind::kWords) {
    for (auto& word : entry.values) word = replace_all(word, ",", ",,");
  }
  return {join(entry.values, ",")};
}

std::vector<std::string> command_of(const Entry& entry, const std::string& origin) {
  const bool one_word = entry.shape == Entry::Shape::kScalar && !contains(entry.values[0], " ");
  if (one_word || entry.shape == Entry::Shape::kList || entry.shape == Entry::Shape::kNull)
    return entry.values;
  throw usage_error(R"({}: expected a list of words, as in ["train.py", "--lr", "0.1"])", origin);
}

std::vector<Entry> read_entries(std::string_view bytes, std::string_view file_name) try {
  const std::string text = clean_config_text(bytes, file_name);
  if (trim(text).empty())
    throw usage_error("{}:1: the file is empty; a job file is a JSON object", file_name);
  return EntryReader(text, file_name).read();
} catch (const Error&) {
  // Whatever its name, a file that holds JSON has been read by now.
  if (!lower(file_name).ends_with(".yaml") && !lower(file_name).ends_with(".yml")) throw;
  throw usage_error(
      R"(--config reads JSON, as in {{"nproc": 8}}, and {} is YAML; if it is the script's own, put )"
      "--config after the script's name",
      file_name);
}

}  // namespace

Layer read_config(std::string_view bytes, std::string_view file_name) {
  if (bytes.size() > kMaxConfigSize) {
    throw usage_error("{}: a job file may hold {}; pass large data with --payload", file_name,
                      format_bytes(kMaxConfigSize));
  }
  Layer layer;
  std::map<std::string, std::size_t> first_lines;
  for (const auto& entry : read_entries(bytes, file_name)) {
    const std::string key = bare(entry.key);
    const std::string place = sformat("{}:{}", file_name, entry.line);
    const std::string origin = sformat("{}: {}", place, shorten(entry.key, 60));
    const Option* option = option_for(key);
    if (option == nullptr && key != "command" && key != "$schema") {
      const std::string hint =
          nearest(key, {"command"}) ? "; did you mean command?" : suggest_option(entry.key, "");
      throw usage_error("{}: unknown key \"{}\"{}", place, shorten(entry.key, 60),
                        hint.empty() ? "; keys are long option names, and command" : hint);
    }
    const auto [first, fresh] =
        first_lines.emplace(option != nullptr ? std::string(option->name) : key, entry.line);
    if (!fresh) throw usage_error("{} is already set on line {}; keep one", origin, first->second);
    if (key == "command") layer.command = command_of(entry, origin);
    if (option == nullptr) continue;
    if (option->has(Option::kFlagOnly))
      throw usage_error("{} works only on the command line", origin);
    for (auto& value : spell(*option, entry, origin))
      layer.settings.push_back({option, std::move(value), origin});
  }
  return layer;
}

}  // namespace launch::cli
