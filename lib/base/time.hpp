#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace launch {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;
using namespace std::chrono_literals;

/// Ten years: beyond any job, and far from overflowing a TimePoint.
constexpr Duration kLongestDuration = 87'600h;

/// Reads "90", "250ms", "1.5s", "10m", "2h" or "1d".
std::optional<Duration> parse_duration(std::string_view text);

/// For people: "250ms", "1.5s", "10m", "2h5m".
std::string format_duration(Duration duration);

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

constexpr Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

/// Seconds since the epoch, for times that are shown or compared between hosts.
double wall_time();

enum class Zone { kLocal, kUtc };

/// Such a time for people, by one of strftime's patterns.
std::string format_date(double time, const char* pattern = "%F %T", Zone zone = Zone::kLocal);

}  // namespace launch
