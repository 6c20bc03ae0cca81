#include "../../fuzz/targets.hpp"
#include "base/error.hpp"
#include "catch.hpp"
#include "os/files.hpp"

using namespace launch;

TEST_CASE("the fuzzers' seeds are accepted, unless their name says otherwise") {
  for (const auto& [name, target] : fuzz::targets()) {
    const std::string folder = "tests/fuzz/corpus/" + name + "/";
    const auto files = os::list_folder(folder);
    CHECK_FALSE(files.empty());
    for (const auto& file : files) {
      INFO(folder + file);
      const std::string seed = os::read_file(folder + file).value();
      // A seed that has gone stale is refused at its first bytes, and leads the fuzzer nowhere.
      if (file.starts_with("refused-")) {
        CHECK_THROWS_AS(target(seed), Error);
      } else {
        CHECK_NOTHROW(target(seed));
      }
    }
  }
}
