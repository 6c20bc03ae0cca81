#include "agent/ending.hpp"

#include <unistd.h>

#include <utility>

#include "base/log.hpp"
#include "supervise/judge.hpp"

namespace launch::agent {

void Ending::hurry() {
  if (!std::exchange(hurried_, true) && flushing_) flush();
}

void Ending::publish(bool whole_summary) {
  const std::string annotation = publisher_.announce(whole_summary);
  if (!annotation.empty()) relay_.announce(output::kStdout, annotation);
  write_reports();
  if (supervise::was_told_to_end(publisher_.verdict())) hurry();
}

void Ending::flush() {
  constexpr Duration kPatience = 2s;
  flushing_ = true;
  relay_.flush(hurried_ ? std::optional(kPatience) : std::nullopt, [this] {
    over_ = true;
    loop_.stop();
  });
}

void Ending::interrupt(const supervise::Interruption& why) {
  if (status_ == 0) {
    publisher_.overrule(why);
    write_reports();
  }
  hurry();
}

void Ending::abandon(const Error& error) {
  log::say_line(error.what());
  if (status_ == 0) status_ = error.status();
  over_ = true;
}

void Ending::write_reports() {
  status_ = publisher_.write_reports([this](int fd, const std::string& text) {
    relay_.announce(fd == STDOUT_FILENO ? output::kStdout : output::kStderr, text);
  });
}

}  // namespace launch::agent
