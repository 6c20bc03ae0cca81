#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/dist_sink.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/text.hpp"

namespace launch::log {
namespace {

spdlog::level::level_enum spdlog_level(Level level) {
  if (level == Level::kDebug) return spdlog::level::debug;
  if (level == Level::kNotice) return spdlog::level::info;
  return level == Level::kWarning ? spdlog::level::warn : spdlog::level::err;
}

// Apart from the console's sink, so that a run which says nothing builds no logger.
std::mutex console_mutex;
Writer console_writer;
std::string message_prefix;

class ConsoleSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  ConsoleSink() : base_sink(std::make_unique<spdlog::pattern_formatter>("launch: %v")) {
    set_level(spdlog_level(debugging() ? Level::kDebug : Level::kNotice));
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    spdlog::formatter& formatter = message.level == spdlog::level::debug ? timed_ : *formatter_;
    formatter.format(message, line);
    const std::lock_guard lock(console_mutex);
    if (console_writer) {
      console_writer({line.data(), line.size()});
    } else {
      std::fwrite(line.data(), 1, line.size(), stderr);
    }
  }
  void flush_() override {}

  spdlog::pattern_formatter timed_{"launch: %H:%M:%S.%f %v"};
};

// A logger's own list of sinks may not change while another thread logs. This one's may.
const std::shared_ptr<spdlog::sinks::dist_sink_mt>& all_sinks() {
  static const auto sinks = std::make_shared<spdlog::sinks::dist_sink_mt>(
      std::vector<spdlog::sink_ptr>{std::make_shared<ConsoleSink>()});
  return sinks;
}

spdlog::logger make_logger() {
  spdlog::logger logger("launch", all_sinks());
  logger.set_level(spdlog::level::debug);  // each sink has a level of its own
  return logger;
}

}  // namespace

class ExtraSink::Sink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit Sink(Writer writer)
      : base_sink(std::make_unique<spdlog::pattern_formatter>("%Y-%m-%dT%H:%M:%S.%f%z %l: %v")),
        writer_(std::move(writer)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    writer_({line.data(), line.size()});
  }
  void flush_() override {}

  Writer writer_;
};

ExtraSink::ExtraSink(Level least, Writer writer)
    : sink_(std::make_shared<Sink>(std::move(writer))) {
  sink_->set_level(spdlog_level(least));
  all_sinks()->add_sink(sink_);
}

ExtraSink::~ExtraSink() {
  all_sinks()->remove_sink(sink_);
}

void set_writer(Writer writer) {
  const std::lock_guard lock(console_mutex);
  console_writer = std::move(writer);
}

void set_title(std::string_view title) {
  message_prefix = title.empty() ? "" : sformat("{}: ", title);
}

bool debugging() {
  static const bool on = [] {
    const char* value = std::getenv("LAUNCH_DEBUG");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return on;
}

void write(Level level, std::string_view message) {
  static spdlog::logger logger = make_logger();
  // Messages quote file names and ranks' words, which must not be able to drive the terminal.
  const std::string text = message_prefix + printable(message);
  logger.log(spdlog_level(level), spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace launch::log
