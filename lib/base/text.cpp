#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <charconv>

#include "base/format.hpp"

namespace launch {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;

std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), Utf8::is_lead);
}

std::string_view first_characters(std::string_view text, std::size_t count) {
  std::size_t end = 0;
  for (; count > 0 && end < text.size(); --count) {
    do ++end;
    while (end < text.size() && Utf8::is_trail(text[end]));
  }
  return text.substr(0, end);
}

// Edit distance where swapping two neighbours counts once, as it is one slip of the hand.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

bool is_harmless(char32_t code) {
  if (code == '\n' || code == '\t') return true;
  const bool controls = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool barred_from_xml = code == 0xFFFE || code == 0xFFFF;
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return !controls && !barred_from_xml && !reorders;
}

// The length of the harmless character that starts `bytes`, or 0.
std::size_t harmless_length(std::string_view bytes) {
  const auto* end = bytes.begin();
  const auto code = Utf8::decode(end, bytes.end());
  return boost::locale::utf::is_valid_codepoint(code) && is_harmless(code) ? end - bytes.begin()
                                                                           : 0;
}

std::size_t colour_length(std::string_view bytes) {
  if (!bytes.starts_with("\x1b[")) return 0;
  const auto end = bytes.find_first_not_of("0123456789;", 2);
  return end != std::string_view::npos && bytes[end] == 'm' ? end + 1 : 0;
}

std::size_t identifier_length(std::string_view text) {
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text[0])) != 0) return 0;
  const auto* end = std::find_if(text.begin(), text.end(),
                                 [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  return end - text.begin();
}

}  // namespace

std::string_view trim(std::string_view text) {
  return boost::trim_copy_if(text, boost::is_any_of(" \t\r\n"));
}

std::string lower(std::string_view text) {
  return boost::to_lower_copy(std::string(text));
}

std::string upper(std::string_view text) {
  return boost::to_upper_copy(std::string(text));
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  return boost::replace_all_copy(std::string(text), from, to);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> fields;
  if (!text.empty()) boost::split(fields, text, [separator](char c) { return c == separator; });
  return fields;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return boost::join(parts, separator);
}

std::string list_some(const std::vector<std::string>& items) {
  constexpr std::size_t kShown = 4;
  if (items.size() <= kShown) return join(items, ", ");
  return sformat("{} and {} more", join({items.begin(), items.begin() + kShown}, ", "),
                 items.size() - kShown);
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string format_ranges(std::vector<int> numbers) {
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : sformat("{}-{}", numbers[first], numbers[last]));
  }
  return join(runs, ",");
}

std::string format_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(ranks);
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return sformat("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  std::string number = value < 100 ? sformat("{:.1f}", value) : sformat("{:.0f}", value);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return number + " " + kUnits.at(unit);
}

std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestWord = 64;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string> best;
  std::size_t least = std::max<std::size_t>(2, word.size() / 3) + 1;
  for (const auto& candidate : candidates) {
    const auto distance = edit_distance(word, candidate);
    if (distance < least && distance < word.size()) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    std::size_t length = harmless_length(bytes);
    if (length > 0) {
      text.append(bytes.substr(0, length));
    } else if (length = colour_length(bytes); length == 0) {
      text += sformat("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
      length = 1;
    }
    bytes.remove_prefix(length);
  }
  return text;
}

std::string shorten(std::string_view text, std::size_t width) {
  if (count_characters(text) <= width) return std::string(text);
  return std::string(first_characters(text, std::max<std::size_t>(width, 3) - 3)) + "...";
}

std::string wrap(std::string_view text, std::size_t indent) {
  const std::size_t width = 79 - indent;
  std::string lines;
  while (first_characters(text, width).size() < text.size()) {
    const std::size_t space = first_characters(text, width + 1).rfind(' ');
    const bool at_space = space != std::string_view::npos;
    const std::string_view line = at_space ? text.substr(0, space) : first_characters(text, width);
    lines.append(line).append("\n").append(indent, ' ');
    text.remove_prefix(line.size() + (at_space ? 1 : 0));
  }
  return lines.append(text).append("\n");
}

std::string escape_markup(std::string_view text) {
  std::string markup = replace_all(printable(text), "&", "&amp;");
  for (const auto& [plain, entity] : {std::pair{"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    markup = replace_all(markup, plain, entity);
  return markup;
}

std::string quote_words(const std::vector<std::string>& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  };
  std::vector<std::string> quoted;
  for (const auto& word : words) {
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    quoted.push_back(plain ? word : "'" + replace_all(word, "'", R"('\'')") + "'");
  }
  return join(quoted, " ");
}

std::string substitute(
    std::string_view text,
    const std::function<std::optional<std::string>(std::string_view)>& value_of) {
  std::string result;
  for (auto at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    result.append(text.substr(0, at));
    text.remove_prefix(at + 1);
    const std::size_t brace = text.starts_with('{') ? 1 : 0;
    const auto name = text.substr(brace, identifier_length(text.substr(brace)));
    const bool whole = !name.empty() && (!brace || text.substr(1 + name.size()).starts_with('}'));
    if (const auto value = whole ? value_of(name) : std::nullopt) {
      result += *value;
      text.remove_prefix(name.size() + 2 * brace);
    } else {
      result += '$';
      if (text.starts_with('$')) text.remove_prefix(1);
    }
  }
  return result.append(text);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], count_characters(row[i]));
    }
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - count_characters(row[i]) + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    table.append(line).append("\n");
  }
  return table;
}

}  // namespace launch
