#include "cli/config_text.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::cli {
namespace {

using namespace std::string_view_literals;

void append_utf8(std::string& text, char32_t code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const unsigned lead = extra == 0 ? 0 : 0xFF80U >> extra & 0xFF;
  text += static_cast<char>(lead | code >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

// iconv would do this, but its UTF-16 module is missing from slim containers.
std::string from_utf16(std::string_view bytes, bool big_endian, std::string_view file_name) {
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(bytes[at + i]); };
    return big_endian ? byte(0) << 8 | byte(1) : byte(1) << 8 | byte(0);
  };
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = at + 1 < bytes.size() ? unit(at) : 0;
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at += 2) & 0x3FF));
    } else if (code == 0 || code >> 11 == 0x1B) {
      throw usage_error("{}:{}: this is neither UTF-8 nor UTF-16; save the file as UTF-8",
                        file_name, line_at(text, text.size()));
    }
    append_utf8(text, code);
  }
  return text;
}

std::string to_utf8(std::string_view bytes, std::string_view file_name) {
  // Without a mark, the zero half of the first character gives UTF-16 away.
  const bool wide = bytes.size() >= 2;
  const bool big_endian = bytes.starts_with("\xFE\xFF") || (wide && bytes[0] == '\0');
  const bool little_endian = bytes.starts_with("\xFF\xFE") || (wide && bytes[1] == '\0');
  std::string text =
      big_endian || little_endian ? from_utf16(bytes, big_endian, file_name) : std::string(bytes);
  while (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (const auto zero = text.find('\0'); zero != std::string::npos) {
    throw usage_error("{}:{}: a zero byte; a job file is JSON text", file_name,
                      line_at(text, zero));
  }
  return text;
}

void blank(std::string& text, std::size_t from, std::size_t to) {
  std::replace_if(text.begin() + from, text.begin() + to, [](char c) { return c != '\n'; }, ' ');
}

}  // namespace

std::size_t line_at(std::string_view text, std::size_t offset) {
  const auto before = text.substr(0, offset);
  return 1 + std::count(before.begin(), before.end(), '\n');
}

std::string clean_config_text(std::string_view bytes, std::string_view file_name) {
  std::string text = replace_all(replace_all(to_utf8(bytes, file_name), "\r\n", "\n"), "\r", "\n");
  constexpr auto kNone = std::string::npos;
  std::size_t comma = kNone;  // the last token, if it was a comma after a value
  char previous = '{';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with("//") || rest.starts_with('#')) {
      blank(text, at, std::min(text.find('\n', at), text.size()));
    } else if (rest.starts_with("/*")) {
      const auto end = text.find("*/", at + 2);
      if (end == kNone)
        throw usage_error("{}:{}: this comment is never closed", file_name, line_at(text, at));
      blank(text, at, end + 2);
    } else if (rest.starts_with("\xC2\xA0")) {  // the no-break space that web pages indent with
      blank(text, at, at + 2);
    } else if (rest.starts_with("\xE2\x80\x9C") || rest.starts_with("\xE2\x80\x9D") ||
               rest.starts_with('\'')) {
      throw usage_error("{}:{}: JSON needs straight double quotes (\")", file_name,
                        line_at(text, at));
    } else if (" \t\n"sv.find(rest[0]) == kNone) {
      const char token = rest[0];
      if ((token == '}' || token == ']') && comma != kNone) text[comma] = ' ';
      comma = token == ',' && previous != '{' && previous != '[' ? at : kNone;
      previous = token;
      if (token != '"') continue;
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) {
        if (text[at] == '\\') ++at;
      }
    }
  }
  return text;
}

}  // namespace launch::cli
