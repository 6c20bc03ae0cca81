#include "../../fuzz/targets.hpp"
#include "catch.hpp"
#include "os/files.hpp"

using namespace launch;

TEST_CASE("the fuzzers' seeds and past finds are all handled") {
  for (const auto& [name, target] : fuzz::targets()) {
    const std::string folder = "tests/fuzz/corpus/" + name + "/";
    const auto files = os::list_folder(folder);
    CHECK_FALSE(files.empty());
    for (const auto& file : files) {
      INFO(folder + file);
      CHECK_NOTHROW(fuzz::feed(target, os::read_file(folder + file).value()));
    }
  }
}
