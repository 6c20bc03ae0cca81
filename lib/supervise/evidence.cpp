#include "supervise/evidence.hpp"

#include <algorithm>
#include <cctype>
#include <csignal>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/text.hpp"

namespace launch::supervise {
namespace {

// An error with more ordinary lines after it was one that the rank survived.
constexpr std::size_t kLinesAfterError = 12;
constexpr std::size_t kLongestMessage = 500;

struct Line {
  std::string text;
  std::size_t offset;
};

bool mentions(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](std::string_view phrase) { return contains(text, phrase); });
}

bool names_collectives(std::string_view line) {
  return mentions(lower(line), {"gloo", "nccl", "c10d", "tcpstore", "torch.distributed.",
                                "closed by peer", "collective operation", "monitoredbarrier"});
}

bool is_about_peer(std::string_view line) {
  const std::string text = lower(line);
  if (mentions(text, {"closed by peer", "reset by peer", "remote process exited", "ncclremoteerror",
                      "closed by remote peer", "collective operation timeout",
                      "failed to pass monitoredbarrier"})) {
    return true;
  }
  return names_collectives(line) &&
         mentions(text, {"timed out", "wait timeout", "socket timeout", "broken pipe",
                         "connection refused", "was aborted", "failed to recv", "socket closed",
                         "read error", "pair closure", "connectfullmesh"});
}

// Drops what a redraw overwrote, and the "[rank2]: " with which torch marks a traceback.
std::string clean(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  if (const auto redraw = line.rfind('\r'); redraw != std::string_view::npos) {
    line.remove_prefix(redraw + 1);
  }
  if (line.starts_with("[rank")) {
    const auto end = line.find_first_not_of("0123456789", 5);
    if (end != std::string_view::npos && line.substr(end).starts_with("]:")) {
      line.remove_prefix(end + 2);
      if (line.starts_with(' ')) line.remove_prefix(1);
    }
  }
  return printable(line);
}

std::vector<Line> lines_of(std::string_view output) {
  std::vector<Line> lines;
  for (std::size_t start = 0; start < output.size();) {
    const auto end = std::min(output.find('\n', start), output.size());
    std::string text = clean(output.substr(start, end - start));
    if (!trim(text).empty()) lines.push_back({std::move(text), start});
    start = end + 1;
  }
  return lines;
}

bool is_indented(const Line& line) {
  return line.text.starts_with(' ') || line.text.starts_with('\t');
}

// "pkg.SomeError: text", or a bare "KeyboardInterrupt".
bool starts_with_name(std::string_view text) {
  const auto name = text.substr(0, text.find(':'));
  return !name.empty() && std::all_of(name.begin(), name.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '<' || c == '>' || c >= 0x80;
  });
}

// Whether line `at` is the exception that closes a Python traceback, or a native program's last
// word.
bool is_error_line(const std::vector<Line>& lines, std::size_t at) {
  const std::string_view text = trim(lines[at].text);
  if (text.starts_with("what():") || text.starts_with("Fatal Python error:")) return true;
  if (is_indented(lines[at]) || !starts_with_name(text)) return false;
  bool has_frames = false;
  while (at > 0 && is_indented(lines[at - 1]))
    has_frames |= lines[--at].text.starts_with("  File \"");
  return has_frames;
}

// The first line of the chain of tracebacks that ends at `at`.
std::size_t chain_start(const std::vector<Line>& lines, std::size_t at) {
  // Without frames above it, as a C++ error has none, the line stands alone.
  if (at == 0 || !is_indented(lines[at - 1])) return at;
  for (std::size_t i = at; i-- > 0;) {
    if (!lines[i].text.starts_with("Traceback (most recent call last)")) continue;
    at = i;
    const bool chained = i > 0 && (lines[i - 1].text.starts_with("During handling of the above") ||
                                   lines[i - 1].text.starts_with("The above exception was"));
    if (!chained) break;
  }
  return at;
}

std::string one_line(std::string_view text) {
  text = trim(text);
  if (text.starts_with("what():")) text = trim(text.substr(7));
  return shorten(printable(text.substr(0, text.find('\n'))), kLongestMessage);
}

// Not what libraries print while a process goes down.
bool is_ordinary(const Line& line) {
  const std::string_view text = line.text;
  return !is_indented(line) &&
         !mentions(text.substr(0, 24), {"wandb:", "[W", "[E", "frame #", "Exception "}) &&
         !contains(text, "Warning: ");
}

// The error on line `at`, judged by the lines from `first` to before `end`.
Finding finding(const std::vector<Line>& lines, std::size_t at, std::size_t first,
                std::size_t end) {
  Complaint complaint{.message = one_line(lines[at].text)};
  bool of_collectives = false;
  for (std::size_t i = first; i < end; ++i) {
    // Frames and source code mention time-outs and backends without meaning anything by it.
    if (is_indented(lines[i]) && i != at) continue;
    if (i > at && lines[i].text.starts_with("Traceback")) break;
    complaint.about_peer |= is_about_peer(lines[i].text);
    of_collectives |= names_collectives(lines[i].text);
  }
  complaint.vague = complaint.about_peer && !of_collectives;
  return {std::move(complaint), lines[at].offset};
}

}  // namespace

std::optional<Finding> find_complaint(std::string_view output) {
  const auto lines = lines_of(output);
  std::optional<Finding> of_a_thread;
  std::size_t ordinary_lines = 0;
  for (std::size_t at = lines.size(); at-- > 0;) {
    if (!is_error_line(lines, at)) {
      ordinary_lines += is_ordinary(lines[at]) ? 1 : 0;
      continue;
    }
    const std::size_t start = chain_start(lines, at);
    // A message may take a few lines, and a wrapper may have raised its own error from the peer's.
    Finding found = finding(lines, at, start, std::min(lines.size(), at + 4));
    // Nobody survives the loss of a peer, however much is printed on the way out.
    if (ordinary_lines > kLinesAfterError && (!found.complaint.about_peer || found.complaint.vague))
      break;
    // Python prints the errors of destructors and threads, and carries on.
    const std::string_view heading = start > 0 ? std::string_view(lines[start - 1].text) : "";
    const bool in_thread =
        heading.starts_with("Exception in thread") || heading.starts_with("Process ");
    if (!in_thread && !heading.starts_with("Exception ignored")) return found;
    if (in_thread) of_a_thread = std::move(found);
    at = start;
  }
  if (of_a_thread) return of_a_thread;
  for (std::size_t back = 1; back <= std::min<std::size_t>(3, lines.size()); ++back) {
    const std::size_t at = lines.size() - back;
    if (Finding found = finding(lines, at, at, at + 1); found.complaint.about_peer) return found;
  }
  return std::nullopt;
}

std::optional<Complaint> read_error_file(std::string_view json) {
  using Json = nlohmann::json;
  constexpr int kDeepest = 8;
  bool too_deep = false;
  const auto shallow = [&](int depth, Json::parse_event_t, Json&) {
    too_deep |= depth > kDeepest;
    return !too_deep;
  };
  const Json file = Json::parse(json, shallow, false);
  if (too_deep || !file.is_object()) return std::nullopt;
  const auto member = [](const Json& object, const char* key) {
    return object.contains(key) ? object[key] : Json();
  };
  Json message = member(file, "message");
  Json stamp = member(file, "timestamp");
  if (message.is_object()) {
    stamp = member(member(message, "extraInfo"), "timestamp");
    message = member(message, "message");
  }
  if (!message.is_string()) return std::nullopt;
  const auto text = message.get<std::string>();
  const auto seconds = parse_integer(stamp.is_string() ? stamp.get<std::string>() : stamp.dump());
  return Complaint{.message = one_line(text),
                   .time = static_cast<double>(seconds.value_or(0)),
                   .about_peer = is_about_peer(text),
                   .vague = is_about_peer(text) && !names_collectives(text),
                   .error_file = std::string(json)};
}

std::string last_lines(std::string_view output, std::size_t count) {
  const auto lines = lines_of(output);
  std::string text;
  for (std::size_t i = lines.size() - std::min(count, lines.size()); i < lines.size(); ++i) {
    text += shorten(lines[i].text, kLongestMessage) + "\n";
  }
  return text;
}

bool ends_at_debugger(std::string_view output) {
  const std::string text = printable(output.substr(output.rfind('\n') + 1));
  const std::string_view line = trim(text);
  return line.ends_with("(Pdb)") || line.ends_with("(Pdb++)") || line.ends_with("ipdb>");
}

bool ran_out_of_input(std::string_view output, const std::optional<Complaint>& complaint) {
  // From Python 3.14 on, pdb exits without a traceback.
  if (!complaint) return ends_at_debugger(trim(output));
  return mentions(complaint->message, {"EOF when reading a line", "BdbQuit"});
}

Fate fate_of(const RankResult& rank) {
  if (rank.status == 0) return Fate::kSuccess;
  // C++ ends an uncaught error with SIGABRT. Any other signal is a cause in itself.
  const bool own_words = rank.signal == 0 || rank.signal == SIGABRT || rank.killed_by_us;
  return own_words && rank.complaint && rank.complaint->about_peer ? Fate::kVictim : Fate::kFailure;
}

}  // namespace launch::supervise
