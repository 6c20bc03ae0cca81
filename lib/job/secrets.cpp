#include "job/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.hpp"

namespace launch::job {
namespace {

using namespace std::string_view_literals;

// A shorter value, such as "1" or "true", would be found all over harmless text.
constexpr std::size_t kShortestSecret = 8;
constexpr std::size_t kShortestNamelessToken = 20;
constexpr std::size_t kLongestLogin = 512;

// The words of a command are searched as one text, with this between them.
constexpr char kBetweenWords = '\0';
constexpr auto kEndsOfValue = " \t\r\n'\"\0"sv;
constexpr auto kEndsOfItem = ",;&)]}"sv;

enum class Source { kTyped, kPrinted };
enum class Secrecy { kNone, kIfLong, kSure };

bool is_among(char letter, std::string_view letters) {
  return letters.find(letter) != letters.npos;
}

bool is_in_name(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
}

bool is_digit(unsigned char letter) {
  return std::isdigit(letter) != 0;
}

// That of "hfToken" and of "HF_TOKEN_2" is "token".
std::string last_word_of(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789_-.") + 1);
  name.remove_prefix(name.find_last_of("-_.") + 1);
  for (std::size_t i = name.size(); i-- > 1;) {
    if (std::isupper(static_cast<unsigned char>(name[i])) != 0 &&
        std::islower(static_cast<unsigned char>(name[i - 1])) != 0)
      return lower(name.substr(i));
  }
  return lower(name);
}

Secrecy secrecy_of(std::string_view name) {
  constexpr std::array kSure{"password",  "passwd",     "passphrase", "secret",  "apikey",
                             "accesskey", "privatekey", "credential", "webhook", "authorization"};
  // These also name harmless things, as in --sort-key and --token-budget.
  constexpr std::array kLast{"key", "auth", "pass", "pwd", "pw", "pat", "sig", "signature"};
  constexpr std::array kAbout{"file", "path", "dir", "name", "error", "py", "sh", "yaml", "json"};
  const std::string last = last_word_of(name);
  if (std::ranges::count(kAbout, last) > 0 || name == "PWD") return Secrecy::kNone;
  std::string letters = lower(name);
  std::erase_if(letters, [](char letter) { return is_among(letter, "-_."); });
  if (std::ranges::any_of(kSure, [&](const char* word) { return contains(letters, word); }))
    return Secrecy::kSure;
  const bool may_be = last.ends_with("token") || std::ranges::count(kLast, last) > 0;
  return may_be ? Secrecy::kIfLong : Secrecy::kNone;
}

std::string_view up_to(std::string_view text, std::string_view ends) {
  return text.substr(0, text.find_first_of(ends));
}

// What follows the name in NAME=VALUE, NAME: VALUE, "NAME": "VALUE" or NAME VALUE, if it is a
// value.
std::string_view value_after(std::string_view before, std::string_view name, std::string_view rest,
                             Secrecy secrecy, Source source) {
  const auto skip = [&](std::string_view letters) {
    const std::size_t count = std::min(rest.find_first_not_of(letters), rest.size());
    rest.remove_prefix(count);
    return count > 0;
  };
  const bool typed = source == Source::kTyped;
  const bool option = name.starts_with('-');
  if (rest.starts_with(kBetweenWords))
    return rest.substr(1).starts_with("--") ? "" : up_to(rest.substr(1), "\0"sv);
  if (option && rest.starts_with('=') && typed &&
      (before.empty() || before.back() == kBetweenWords))
    return up_to(rest.substr(1), "\0"sv);

  // Error messages say "missing key: ..." and "unexpected token: ...", and code has "key=...".
  const bool in_query = before.ends_with('?') || before.ends_with('&');
  if (!typed && name == "key" && !in_query) return "";
  const bool quoted_name = skip("\\'\"");
  const bool spaced = skip(" \t");
  const bool plain = typed || quoted_name || secrecy == Secrecy::kSure || contains(name, "_");
  if (rest.starts_with('=') || (rest.starts_with(':') && plain && !option)) {
    const bool blanks_may_follow = spaced || rest.starts_with(':');
    rest.remove_prefix(1);
    if (blanks_may_follow) skip(" \t");
  } else if (option && quoted_name && rest.starts_with(',')) {
    skip(", ");  // a list of arguments, as Python prints it
  } else if (!spaced || !(typed || option) || rest.starts_with("--")) {
    return "";
  }
  skip("\\");
  const char quote = rest.empty() ? ' ' : rest.front();
  const bool quoted = is_among(quote, "'\"");
  if (quoted) rest.remove_prefix(1);
  for (const auto scheme : {"Bearer "sv, "Basic "sv, "Token "sv, "bearer "sv, "token "sv}) {
    if (rest.starts_with(scheme)) rest.remove_prefix(scheme.size());
  }
  if (quoted) return up_to(rest, std::string{quote, '\n', kBetweenWords});
  return up_to(rest, std::string(kEndsOfValue) + (in_query ? "&" : ""));
}

// In USER:PASSWORD@HOST, or in SCHEME://TOKEN@HOST. `rest` begins at the user.
std::string_view password_in(std::string_view rest, bool after_scheme) {
  rest = up_to(rest.substr(0, kLongestLogin), kEndsOfValue);
  rest = rest.substr(0, rest.find("://"));
  const auto at = rest.rfind('@');
  if (at == rest.npos) return "";
  rest = rest.substr(0, at);
  const auto colon = rest.find_first_of(after_scheme ? ":/" : ":/=,");
  if (colon == rest.npos) return after_scheme && rest.size() >= kShortestNamelessToken ? rest : "";
  if (rest[colon] != ':') return "";
  rest.remove_prefix(colon + 1);
  const auto first = up_to(rest, "/,");
  const bool is_port = first.size() < rest.size() && std::ranges::all_of(first, is_digit);
  return is_port || (!after_scheme && contains(rest, "/")) ? "" : rest;
}

// Hugging Face, GitHub, GitLab and the vendors of models mark their tokens.
bool is_marked_token(std::string_view word) {
  constexpr std::array kMarks{"hf_"sv, "ghp_"sv, "github_pat_"sv, "glpat-"sv, "sk-"sv};
  const auto is_capital = [](unsigned char letter) { return std::isupper(letter) != 0; };
  return word.size() >= kShortestNamelessToken && std::ranges::count_if(word, is_capital) > 2 &&
         std::ranges::any_of(kMarks, [&](auto mark) { return word.starts_with(mark); });
}

// The secret that the word at `start` introduces or is. That word may be empty.
std::string_view secret_at(std::string_view text, std::size_t start, std::string_view word,
                           Source source) {
  if (is_marked_token(word)) return word;
  const auto before = text.substr(0, start);
  const bool after_scheme = before.ends_with("://");
  const bool begins_item = before.empty() || is_among(before.back(), " =,'\"\0"sv);
  if (after_scheme || begins_item) {
    if (const auto password = password_in(text.substr(start), after_scheme); !password.empty())
      return password;
  }
  // The last part of a path names a file.
  const Secrecy secrecy =
      word.size() < 2 || before.ends_with('/') ? Secrecy::kNone : secrecy_of(word);
  if (secrecy == Secrecy::kNone) return "";
  const auto value = value_after(before, word, text.substr(start + word.size()), secrecy, source);
  return secrecy == Secrecy::kSure || value.size() >= kShortestSecret ? value : "";
}

// Parts of `text`, in their order.
std::vector<std::string_view> secrets_in(std::string_view text, Source source) {
  std::vector<std::string_view> found;
  for (std::size_t at = 0; at < text.size();) {
    const auto rest = text.substr(at);
    const auto word = rest.substr(0, std::ranges::find_if_not(rest, is_in_name) - rest.begin());
    const auto secret = secret_at(text, at, word, source);
    if (secret.empty() || secret.starts_with(kHidden)) {
      at += word.size() + 1;
    } else {
      found.push_back(secret);
      at = secret.data() + secret.size() - text.data();
    }
  }
  return found;
}

std::string hide_in_place(std::string_view text, Source source) {
  std::string shown;
  for (const auto secret : secrets_in(text, source)) {
    const std::size_t start = secret.data() - text.data();
    shown.append(text.substr(0, start)).append(kHidden);
    text.remove_prefix(start + secret.size());
  }
  return shown.append(text);
}

std::string as_one_text(const std::vector<std::string>& words) {
  return join(words, {&kBetweenWords, 1});
}

}  // namespace

std::vector<std::string> secrets_of(const JobSpec& spec, const Environment& env) {
  std::vector<std::string> secrets;
  // Where a value ends is not always plain, and a key of many lines may be printed in part.
  const auto add = [&](std::string_view value) {
    for (const auto& line : split(value, '\n')) {
      for (const auto part : {trim(line), up_to(line, kEndsOfItem), up_to(line, "@")}) {
        if (part.size() >= kShortestSecret) secrets.emplace_back(part);
      }
    }
  };
  const auto search = [&](const std::string& text, Source source) {
    std::ranges::for_each(secrets_in(text, source), add);
  };
  const auto search_variables = [&](const auto& variables) {
    for (const auto& [name, value] : variables)
      secrecy_of(name) == Secrecy::kNone ? search(value, Source::kPrinted) : add(value);
  };
  const auto search_part = [&](const JobSpec& part) {
    search_variables(part.env);
    search(as_one_text(part.program.args), Source::kTyped);
    for (const auto& command : part.sidecars) search(command, Source::kTyped);
    for (const auto& text : {part.supervision.health_check, part.as_role.ready,
                             part.rendezvous.endpoint, part.hosts.remote_shell})
      search(text.value_or(""), Source::kTyped);
  };
  search_variables(env);
  for (const auto& [key, value] : spec.rendezvous.conf) search(key + "=" + value, Source::kPrinted);
  search_part(spec);
  std::ranges::for_each(spec.roles, search_part);
  std::ranges::sort(secrets);
  secrets.erase(std::unique(secrets.begin(), secrets.end()), secrets.end());
  std::ranges::stable_sort(secrets, std::greater(), &std::string::size);
  return secrets;
}

std::string hide(std::string text, const std::vector<std::string>& secrets) {
  for (const auto& secret : secrets) {
    if (!contains(text, std::string_view(secret).substr(0, kShortestSecret))) continue;
    text = replace_all(text, secret, kHidden);
    if (!contains(text, "...")) continue;
    // A long line may have been cut short in the middle of it.
    for (std::size_t kept = std::min(secret.size() - 1, kLongestLogin); kept >= kShortestSecret;
         --kept)
      text = replace_all(text, secret.substr(0, kept) + "...", kHidden);
  }
  return hide_in_place(text, Source::kPrinted);
}

std::vector<std::string> hide_in_words(const std::vector<std::string>& words,
                                       const std::vector<std::string>& secrets) {
  auto shown = split(hide_in_place(as_one_text(words), Source::kTyped), kBetweenWords);
  if (shown.empty()) return words;
  for (auto& word : shown) word = hide(word, secrets);
  return shown;
}

}  // namespace launch::job
