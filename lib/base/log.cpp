#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/text.hpp"

namespace launch::log {
namespace {

std::mutex writer_mutex;
Writer current_writer;

class WriterSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    const std::lock_guard lock(writer_mutex);
    if (current_writer) {
      current_writer({line.data(), line.size()});
    } else {
      std::fwrite(line.data(), 1, line.size(), stderr);
    }
  }
  void flush_() override {}
};

spdlog::logger make_logger(const std::string& pattern) {
  spdlog::logger logger("launch", std::make_shared<WriterSink>());
  logger.set_pattern(pattern);
  return logger;
}

// Messages quote file names and ranks' words, which must not be able to drive the terminal.
void emit(spdlog::logger& logger, std::string_view message) {
  const std::string text = printable(message);
  logger.log(spdlog::level::info, spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace

void set_writer(Writer writer) {
  const std::lock_guard lock(writer_mutex);
  current_writer = std::move(writer);
}

void say_line(std::string_view message) {
  static spdlog::logger logger = make_logger("launch: %v");
  emit(logger, message);
}

void debug_line(std::string_view message) {
  static spdlog::logger logger = make_logger("launch: %H:%M:%S.%f %v");
  emit(logger, message);
}

bool debugging() {
  static const bool on = [] {
    const char* value = std::getenv("LAUNCH_DEBUG");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return on;
}

}  // namespace launch::log
