#include "catch.hpp"
#include "cli/arguments.hpp"
#include "os/files.hpp"

using namespace launch;

TEST_CASE("every spelling that 0.1.0 accepted names the same option") {
  const auto named = [](const std::string& word) {
    return cli::read_arguments({word, "1"}).settings.at(0).option->name;
  };
  const auto lines = split(trim(os::read_file("tests/released/0.1.0/options.txt").value()), '\n');
  REQUIRE(lines.size() > 60);
  for (const auto& line : lines) {
    const auto words = split(line, ' ');
    const std::string& name = words.at(0);
    for (std::size_t size = words.at(1).size(); size <= name.size(); ++size) {
      CHECK(named("--" + name.substr(0, size)) == name);
      CHECK(named("--" + replace_all(name.substr(0, size), "-", "_") + "=1") == name);
    }
    if (words.size() > 2) CHECK(named("-" + words[2]) == name);
  }
}
