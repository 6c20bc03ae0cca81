#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace launch {

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Keeps empty fields; empty text has no fields.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// "a, b, c, d and 5 more": a list that fits in a message.
std::string list_some(const std::vector<std::string>& items);

/// Decimal alone, with nothing after it: "010" is ten and "8x" is no number.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// "0-1,3-7", from numbers in any order.
std::string format_ranges(std::vector<int> numbers);

/// "rank 2" or "ranks 0-1,3".
std::string format_ranks(const std::vector<int>& ranks);

/// "1 rank", "8 ranks".
std::string count_of(std::int64_t count, std::string_view noun);

/// "512 B", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

/// The candidate that `word` is most likely a slip for, if any is close.
std::optional<std::string> nearest(std::string_view word,
                                   const std::vector<std::string>& candidates);

/// Valid UTF-8 that cannot drive a terminal: colour sequences go, and other control characters
/// (but newline and tab) and broken bytes are spelled out as \xNN.
std::string printable(std::string_view bytes);

/// At most `width` characters of UTF-8 text, ending in "..." when cut.
std::string shorten(std::string_view text, std::size_t width);

/// Breaks one line of UTF-8 text to fit 80 columns, and ends it. It is taken to start at column
/// `indent`, and the further lines are indented that far.
std::string wrap(std::string_view text, std::size_t indent);

/// `printable` text, as it may stand in XML or HTML, between tags or double quotes.
std::string escape_markup(std::string_view text);

/// The words as one would type them to a shell.
std::string quote_words(const std::vector<std::string>& words);

/// Python's string.Template.safe_substitute: `$name` and `${name}` expand where `value_of` knows
/// them, `$$` is `$`, and all else stays.
std::string substitute(std::string_view text,
                       const std::function<std::optional<std::string>(std::string_view)>& value_of);

/// Lays rows out in left-aligned columns, two spaces apart.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace launch
