#include "base/log.hpp"

#include <vector>

#include "catch.hpp"

using namespace launch;

namespace {

struct Console {
  Console() {
    log::set_writer([this](std::string_view line) { text += line; });
  }
  ~Console() { log::set_writer({}); }
  std::string text;
};

}  // namespace

TEST_CASE("the console shows notices, warnings and errors alike, and harmlessly") {
  Console console;
  log::say("rank {} waits", 1);
  log::warn("{}", "100% {}");
  log::error("{}", "\x1b]0;title\a");
  CHECK(console.text == "launch: rank 1 waits\nlaunch: 100% {}\nlaunch: \\x1b]0;title\\x07\n");
}

TEST_CASE("an extra sink gets the levels that it asks for, while it lives") {
  Console console;
  std::vector<std::string> lines;
  {
    const log::ExtraSink sink(log::Level::kWarning,
                              [&](std::string_view line) { lines.emplace_back(line); });
    log::say("a");
    log::warn("b");
    log::error("c");
  }
  log::error("d");
  REQUIRE(lines.size() == 2);
  CHECK(lines[0].ends_with(" warning: b\n"));
  CHECK(lines[1].ends_with(" error: c\n"));
  CHECK(console.text == "launch: a\nlaunch: b\nlaunch: c\nlaunch: d\n");
}
