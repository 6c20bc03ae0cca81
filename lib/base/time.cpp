#include "base/time.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace launch {

std::optional<Duration> parse_duration(std::string_view text) {
  text = trim(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !(number >= 0)) return std::nullopt;
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  const std::string unit = lower(trim(text.substr(rest - text.data())));
  for (const auto& [name, seconds] : kUnits) {
    if (unit == name && number * seconds <= to_seconds(kLongestDuration)) {
      return from_seconds(number * seconds);
    }
  }
  return std::nullopt;
}

std::string format_duration(Duration duration) {
  const auto ms = std::chrono::round<std::chrono::milliseconds>(duration).count();
  if (ms > 0 && ms < 1000) return sformat("{}ms", ms);
  if (ms < 60'000) return sformat("{:.3g}s", std::round(static_cast<double>(ms) / 100) / 10);
  const auto seconds = (ms + 500) / 1000;
  const auto pair = [](auto major, char major_unit, auto minor, char minor_unit) {
    return sformat("{}{}", major, major_unit) + (minor ? sformat("{}{}", minor, minor_unit) : "");
  };
  if (seconds < 3600) return pair(seconds / 60, 'm', seconds % 60, 's');
  return pair(seconds / 3600, 'h', seconds / 60 % 60, 'm');
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string format_date(double time, const char* pattern, Zone zone) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  zone == Zone::kUtc ? ::gmtime_r(&seconds, &parts) : ::localtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &parts)};
}

}  // namespace launch
