#include "plan/render.hpp"

#include "catch.hpp"
#include "plan/machines.hpp"

using namespace launch;
using namespace machines;

namespace {

plan::Plan plan_for(const PlacementSpec& spec, const Machine& machine,
                    const std::vector<std::string>& argv = {"./train", "a b"}) {
  const auto placement = plan::place(spec, machine, {});
  plan::Plan plan{.argv = [argv](int) { return argv; },
                  .reasons = placement.reasons,
                  .warnings = placement.warnings};
  for (const auto& seat : placement.seats) plan.ranks.push_back({seat.local_rank, seat});
  return plan;
}

bool fits(const std::string& text) {
  const auto lines = split(text, '\n');
  return lines.size() < 45 &&
         std::all_of(lines.begin(), lines.end(), [](auto& line) { return line.size() <= 80; });
}

}  // namespace

TEST_CASE("the table shows each rank and the reasons") {
  auto machine = make({.cores = 16, .interleaved = true, .gpus = {1, 0}});
  machine.quota = 8;
  CHECK(render_table(plan_for({.nproc = ranks(2)}, machine)) ==
        "RANK  GPU  NUMA  CPUS       THREADS\n"
        "0     0    1     1,3,..,63  4\n"
        "1     1    0     0,2,..,62  4\n"
        "\n"
        "2 GPUs (on the machine): each rank sees all, and LAUNCH_DEVICE names its own\n"
        "bound: 32 cores on 2 NUMA nodes, divided among 2 ranks\n"
        "4 threads: quota of 8 CPUs / 2 ranks\n"
        "rank 0 runs: ./train 'a b'\n");
}

TEST_CASE("the table fits a screen with 256 ranks, long words and control characters") {
  const std::string unbound = render_table(plan_for({.nproc = ranks(256)}, make({})));
  CHECK(contains(unbound, "\n0-255  -    any   any   1\n"));
  std::string word = "\x1b[2J\xff\n";
  for (int i = 0; i < 500; ++i) word += "é";
  const auto bound = render_table(plan_for({.nproc = ranks(256)}, make({.cores = 128}), {word}));
  CHECK(fits(bound));
  CHECK(printable(bound) == bound);
  CHECK(contains(bound, "\n255   -    1     255,511  1\n--json lists all 256 ranks\n"));

  auto machine = make({.sockets = 8, .nodes = 4, .node_stride = 9, .gpus = std::vector(16, 0)});
  machine = restricted(machine, [](int cpu) { return cpu % 7 % 3 != 0; });
  for (auto& gpu : machine.inventory.gpus) gpu.uuid.resize(40, 'f');
  CHECK(fits(render_table(plan_for({.nproc = ranks(2), .gpus_per_rank = 8}, machine))));
}

TEST_CASE("JSON survives bytes that are not UTF-8") {
  CHECK(contains(render_json(plan_for({}, make({}), {"a\xff\"\n"})), "\"a\xef\xbf\xbd\\\"\\n\""));
}
