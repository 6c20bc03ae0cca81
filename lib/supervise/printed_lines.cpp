#include "supervise/printed_lines.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "base/text.hpp"

namespace launch::supervise {
namespace {

using Kind = PrintedLine::Kind;

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view one) { return text.starts_with(one); });
}

// Drops what a redraw overwrote, and the "[rank2]: " with which torch marks a traceback.
std::string_view without_prefix(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  line.remove_prefix(line.rfind('\r') + 1);
  if (line.starts_with("[rank")) {
    const auto end = line.find_first_not_of("0123456789", 5);
    if (end != std::string_view::npos && line.substr(end).starts_with("]:")) {
      line.remove_prefix(end + 2);
      if (line.starts_with(' ')) line.remove_prefix(1);
    }
  }
  return line;
}

// Python draws a margin beside an exception group, and rules between its members.
std::string_view without_margin(std::string_view line) {
  const std::string_view drawn = trim(line);
  if (!line.starts_with("  ")) return line;
  if (starts_with_any(drawn, {"+-+---", "+-------"}) || drawn == "|") return "";
  return starts_with_any(drawn, {"| ", "+ Exception Group"}) ? drawn.substr(2) : line;
}

// "pkg.SomeError: text", or a bare "KeyboardInterrupt".
bool starts_with_name(std::string_view text) {
  const auto name = text.substr(0, text.find(':'));
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '<' || c == '>' || c >= 0x80;
  });
}

bool is_noise(std::string_view text) {
  return contains(text, " NCCL INFO ") ||
         starts_with_any(text, {"frame #", "Exception raised from ", "Extension modules: ",
                                "CUDA kernel errors might be", "For debugging consider passing",
                                "Compile with `TORCH_USE_CUDA_DSA`"});
}

bool is_log(std::string_view text) {
  const std::string_view start = text.substr(0, 24);
  return contains(start, "wandb:") || contains(start, "[W") || contains(start, "[E") ||
         contains(start, "[F") || contains(text, "Warning: ") || contains(text, " NCCL WARN ") ||
         starts_with_any(text, {"Exception ", "terminate called", "Thread 0x", "Current thread"});
}

Kind kind_of(std::string_view text, bool after_frames) {
  if (trim(text).starts_with("what():")) return Kind::kNative;
  if (text.starts_with("Fatal Python error:")) return Kind::kFatal;
  // rich and typer draw their frames in a box.
  if (starts_with_any(text, {"  File \"", "╭", "│", "╰"})) return Kind::kFrame;
  if (starts_with_any(text, {" ", "\t"})) return Kind::kIndented;
  if (after_frames && starts_with_name(text)) return Kind::kException;
  if (is_noise(text)) return Kind::kNoise;
  return is_log(text) ? Kind::kLog : Kind::kOrdinary;
}

}  // namespace

std::vector<PrintedLine> printed_lines(std::string_view output) {
  std::vector<PrintedLine> lines;
  bool after_frames = false;
  bool in_dump = false;  // faulthandler's frames close no traceback
  bool in_box = false;
  for (std::size_t start = 0, end = 0; start < output.size(); start = end + 1) {
    end = std::min(output.find('\n', start), output.size());
    std::string text = printable(without_margin(without_prefix(output.substr(start, end - start))));
    if (trim(text).empty()) continue;
    const Kind kind = kind_of(text, after_frames);
    if (contains(text, "most recent call")) {
      in_dump = contains(text, "call first");
      in_box = text.starts_with("╭");
    }
    if (kind == Kind::kFrame) {
      after_frames = text.starts_with("  File") ? !in_dump : in_box;
    } else if (kind != Kind::kIndented) {
      after_frames = false;
    }
    lines.push_back({std::move(text), start, kind, kind == Kind::kException && in_box});
  }
  return lines;
}

std::string skeleton_of(std::string_view text) {
  std::string skeleton;
  std::string word;
  const auto end_word = [&] {
    if (word.find_first_of("0123456789") == std::string::npos) skeleton += word;
    word.clear();
  };
  for (const char c : text) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      word += c;
    } else {
      end_word();
      skeleton += c;
    }
  }
  end_word();
  return skeleton;
}

}  // namespace launch::supervise
