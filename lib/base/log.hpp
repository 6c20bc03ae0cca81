#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "base/format.hpp"

/// The launcher's own messages. Safe to call from any thread. A good run says nothing.
namespace launch::log {

enum class Level {
  kDebug,    ///< shown, with the time of day, only under LAUNCH_DEBUG=1
  kNotice,   ///< what launch does or waits for
  kWarning,  ///< something is amiss, and the job goes on
  kError,    ///< something that the user asked for has failed
};

/// Takes one finished line. It must not log.
using Writer = std::function<void(std::string_view)>;

/// Sends the console's lines, "launch: ...", to `writer`. An empty one restores plain writes to
/// standard error.
void set_writer(Writer writer);

/// Puts a title, such as "role server", before every later message. Call it before threads start.
void set_title(std::string_view title);

/// While it lives, `writer` too gets each message of at least a level, with its time and level.
class ExtraSink {
 public:
  ExtraSink(Level least, Writer writer);
  ExtraSink(const ExtraSink&) = delete;
  ExtraSink& operator=(const ExtraSink&) = delete;
  ~ExtraSink();

 private:
  class Sink;
  std::shared_ptr<Sink> sink_;
};

bool debugging();
void write(Level level, std::string_view message);

/// A notice that needs no formatting.
inline void say_line(std::string_view message) {
  write(Level::kNotice, message);
}

template <typename... Args>
void debug(fmt::format_string<Args...> pattern, Args&&... args) {
  if (debugging()) write(Level::kDebug, sformat(pattern, std::forward<Args>(args)...));
}

template <typename... Args>
void say(fmt::format_string<Args...> pattern, Args&&... args) {
  write(Level::kNotice, sformat(pattern, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> pattern, Args&&... args) {
  write(Level::kWarning, sformat(pattern, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> pattern, Args&&... args) {
  write(Level::kError, sformat(pattern, std::forward<Args>(args)...));
}

}  // namespace launch::log
