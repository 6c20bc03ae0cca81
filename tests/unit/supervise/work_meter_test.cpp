#include "supervise/work_meter.hpp"

#include <functional>

#include "catch.hpp"

namespace launch::supervise {
namespace {

using Work = WorkMeter::Work;
using Readings = std::vector<HelperReading>;

// Reads ten times a second. `at` gives the counters after so many tenths.
WorkMeter watch(int tenths, const std::function<Readings(std::uint64_t)>& at) {
  WorkMeter meter(10s);
  for (int tenth = 0; tenth <= tenths; ++tenth) meter.add(at(tenth), TimePoint() + tenth * 100ms);
  return meter;
}

TEST_CASE("a slow transfer in bursts is work at every moment") {
  const int tenths = GENERATE(range(100, 240, 7));
  const auto curl = [](std::uint64_t t) { return Readings{{.traffic = {{7, t / 64 * 65536}}}}; };
  CHECK(watch(tenths, curl).any(Work::kMovingData));
}

TEST_CASE("what a helper did before the wait, or before the window, is no work") {
  CHECK(!watch(100, [](auto) {
           return Readings{{.cpu_seconds = 900, .bytes = 1 << 30, .traffic = {{7, 1 << 30}}}};
         }).any(Work::kAwake));
  const auto burst = [](std::uint64_t t) { return Readings{{.bytes = t >= 10 ? 1U << 30 : 0U}}; };
  CHECK(watch(109, burst).any(Work::kMovingData));
  CHECK(!watch(110, burst).any(Work::kAwake));
}

TEST_CASE("the pollers of many ranks do not add up") {
  const auto eight_pollers = [](std::uint64_t t) {
    Readings all;
    for (int pid = 1; pid <= 8; ++pid)
      all.push_back({.pid = pid, .cpu_seconds = t * 0.02, .bytes = t * 300});
    return all;
  };
  CHECK(!watch(300, eight_pollers).any(Work::kAwake));
}

TEST_CASE("a helper computes if it uses a CPU, or waits for one") {
  const auto in_threads = [](std::uint64_t t) { return Readings{{.cpu_seconds = t * 0.08}}; };
  const auto starved = [](std::uint64_t) { return Readings{{.awake = true}}; };
  const auto just_begun = [](std::uint64_t t) { return Readings{{.awake = t > 95}}; };
  CHECK(watch(100, in_threads).any(Work::kComputing));
  CHECK(!watch(100, in_threads).any(Work::kMovingData));
  CHECK(watch(100, starved).any(Work::kComputing));
  CHECK(watch(100, just_begun).any(Work::kAwake));
  CHECK(!watch(100, just_begun).any(Work::kComputing));
}

TEST_CASE("a helper that has ended leaves the others time to take over") {
  const auto relay = [](std::uint64_t t) {
    return t <= 200 ? Readings{{.pid = 1, .bytes = t << 20}} : Readings{{.pid = 2}};
  };
  CHECK(watch(290, relay).any(Work::kMovingData));
  CHECK(watch(290, relay).names(Work::kAwake).empty());
  CHECK(!watch(300, relay).any(Work::kAwake));
}

TEST_CASE("a suspension does not make a worker idle") {
  WorkMeter meter = watch(100, [](std::uint64_t t) { return Readings{{.bytes = t << 20}}; });
  meter.add({{.bytes = 100 << 20}}, TimePoint() + 5h);
  CHECK((meter.any(Work::kMovingData) && meter.watched() < 15s));
}

}  // namespace
}  // namespace launch::supervise
