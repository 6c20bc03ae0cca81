#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "base/format.hpp"

/// The launcher's own messages. Safe to call from any thread.
namespace launch::log {

using Writer = std::function<void(std::string_view)>;

/// Sends finished lines to `writer`; an empty one restores plain writes to standard error.
void set_writer(Writer writer);

void say_line(std::string_view message);
void debug_line(std::string_view message);
bool debugging();

/// Tells the user, as "launch: ...". A good run says nothing.
template <typename... Args>
void say(fmt::format_string<Args...> pattern, Args&&... args) {
  say_line(sformat(pattern, std::forward<Args>(args)...));
}

/// Shown, with the time of day, under LAUNCH_DEBUG=1.
template <typename... Args>
void debug(fmt::format_string<Args...> pattern, Args&&... args) {
  if (debugging()) debug_line(sformat(pattern, std::forward<Args>(args)...));
}

}  // namespace launch::log
