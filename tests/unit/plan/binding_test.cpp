#include <random>
#include <set>

#include "catch.hpp"
#include "plan/machines.hpp"
#include "plan/shares.hpp"

using namespace launch;
using namespace machines;
using job::Bind;
using job::NumaBinding;
using plan::place;

TEST_CASE("golden: two sockets with SMT and 8 GPUs") {
  CHECK(seats({.nproc = ranks(8)}, eight_gpus()) ==
        Lines{"0|0|0-1,16-17|2", "1|0|2-3,18-19|2", "2|0|4-5,20-21|2", "3|0|6-7,22-23|2",
              "4|1|8-9,24-25|2", "5|1|10-11,26-27|2", "6|1|12-13,28-29|2", "7|1|14-15,30-31|2"});
  CHECK(seats({}, eight_gpus()) == Lines{"0|||16"});
}

TEST_CASE("golden: interleaved CPU numbers, and GPUs in the other order than sockets") {
  CHECK(seats({.nproc = ranks(4)}, make({.cores = 4, .interleaved = true, .gpus = {1, 1, 0, 0}})) ==
        Lines{"0|1|1,3,9,11|2", "1|1|5,7,13,15|2", "2|0|0,2,8,10|2", "3|0|4,6,12,14|2"});
}

TEST_CASE("golden: GPUs on one socket share its cores, and those of the idle one") {
  const auto machine = make({.smt = 1, .gpus = {1, 1, 1, 1}});
  CHECK(seats({.nproc = ranks(4)}, machine) ==
        Lines{"0|0-1|0-1,8-9|4", "1|0-1|2-3,10-11|4", "2|0-1|4-5,12-13|4", "3|0-1|6-7,14-15|4"});
  CHECK(seats({.nproc = ranks(2), .threads = 6, .bind = Bind::kCore}, machine) ==
        Lines{"0|0-1|0-1,8-11|6", "1|0-1|2-3,12-15|6"});
  CHECK(seats({.nproc = ranks(4), .bind = Bind::kNuma}, machine) ==
        Lines{"0|1|8-15|2", "1|1|8-15|2", "2|1|8-15|2", "3|1|8-15|2"});
}

TEST_CASE("golden: unevenly spread GPUs keep their ranks near") {
  CHECK(seats({.nproc = ranks(4)}, make({.cores = 6, .smt = 1, .gpus = {0, 1, 1, 1}})) ==
        Lines{"0|0|0-5|3", "1|1|6-7|2", "2|1|8-9|2", "3|1|10-11|2"});
}

TEST_CASE("golden: a DGX A100, whose GPUs sit in pairs on every other node") {
  const auto machine = make({.nodes = 4, .cores = 16, .smt = 1, .gpus = {3, 3, 1, 1, 7, 7, 5, 5}});
  CHECK(seats({.nproc = ranks(8)}, machine) ==
        Lines{"0|2-3|32-39,48-55|16", "1|2-3|40-47,56-63|16", "2|0-1|0-7,16-23|16",
              "3|0-1|8-15,24-31|16", "4|6-7|96-103,112-119|16", "5|6-7|104-111,120-127|16",
              "6|4-5|64-71,80-87|16", "7|4-5|72-79,88-95|16"});
}

TEST_CASE("golden: the bindings that Polaris and Frontier publish") {
  const auto polaris = make({.sockets = 1, .nodes = 4, .smt = 1, .gpus = {3, 2, 1, 0}});
  CHECK(seats({.nproc = ranks(4)}, polaris) ==
        Lines{"0|3|24-31|8", "1|2|16-23|8", "2|1|8-15|8", "3|0|0-7|8"});
  // Its system keeps the first core of each L3 group.
  const auto frontier = restricted(make({.sockets = 1,
                                         .nodes = 4,
                                         .cores = 16,
                                         .smt = 1,
                                         .l3 = 8,
                                         .gpus = {3, 3, 1, 1, 0, 0, 2, 2}}),
                                   [](int cpu) { return cpu % 8 != 0; });
  CHECK(seats({.nproc = ranks(8)}, frontier) == Lines{"0|3|49-55|7", "1|3|57-63|7", "2|1|17-23|7",
                                                      "3|1|25-31|7", "4|0|1-7|7", "5|0|9-15|7",
                                                      "6|2|33-39|7", "7|2|41-47|7"});
}

TEST_CASE("golden: a cpuset with few cores near some GPUs starves no rank") {
  const auto machine = make({.gpus = {0, 0, 1, 1}});
  CHECK(seats({.nproc = ranks(3)}, restricted(make({.cores = 16, .smt = 1, .gpus = {0, 0, 1}}),
                                              [](int cpu) { return cpu >= 14; })) ==
        Lines{"0|0-1|14,22-26|6", "1|0-1|15,27-31|6", "2|1|16-21|6"});
  const auto one_near = restricted(machine, [](int cpu) { return cpu % 16 >= 7; });
  CHECK(
      mentions(place({.nproc = ranks(4)}, one_near, {}).reasons, "rank 1: too few cores are near"));
}

TEST_CASE("ranks that outnumber their CPUs are warned of, if they have GPUs or SLURM chose") {
  const auto one_cpu = [](const Machine& machine) {
    return restricted(machine, [](int cpu) { return cpu == 0; });
  };
  const PlacementSpec eight{.nproc = ranks(8)};
  const Environment slurm{{"SLURM_JOB_ID", "7"}};
  CHECK(mentions(place(eight, one_cpu(eight_gpus()), {}).warnings, "8 ranks share 1 CPU"));
  CHECK(mentions(place(eight, one_cpu(make({})), slurm).warnings, "--cpus-per-task"));
  CHECK(place(eight, one_cpu(make({})), {}).warnings.empty());
  CHECK(place(eight, eight_gpus(), slurm).warnings.empty());
}

TEST_CASE("golden: ranks straddle NUMA nodes only to leave none idle") {
  CHECK(seats({.nproc = ranks(3)}, make({.smt = 1})) == Lines{"|0|0-3|4", "|0|4-7|4", "|1|8-15|5"});
  CHECK(seats({.nproc = ranks(4)}, make({.nodes = 4, .cores = 2, .smt = 1})) ==
        Lines{"|0-1|0-3|4", "|2-3|4-7|4", "|4-5|8-11|4", "|6-7|12-15|4"});
}

TEST_CASE("golden: a cpuset, with half a core and none of some GPUs' CPUs") {
  const auto machine = restricted(
      eight_gpus(), [](int cpu) { return (cpu >= 8 && cpu <= 11) || (cpu >= 24 && cpu <= 26); });
  CHECK(seats({.nproc = ranks(2)}, machine) == Lines{"0|1|8-9,24-25|2", "1|1|10-11,26|2"});
  const auto lopsided = restricted(make({.smt = 1}), [](int cpu) { return cpu <= 8; });
  CHECK(seats({.nproc = ranks(2)}, lopsided) == Lines{"|0-1|0-3,8|4", "|0|4-7|4"});
}

TEST_CASE("golden: a quota caps the threads, and not the masks") {
  auto machine = make({.cores = 64, .smt = 1});
  machine.quota = 1.5;
  CHECK(seats({}, machine) == Lines{"|||1"});
  CHECK(seats({.nproc = ranks(2)}, machine) == Lines{"|0|0-63|1", "|1|64-127|1"});
  machine.quota = 32;
  CHECK(mentions(place({.nproc = ranks(8)}, machine, {}).reasons,
                 "4 threads: quota of 32 CPUs / 8 ranks"));
}

TEST_CASE("golden: more than 1,024 CPUs, and more ranks than cores") {
  CHECK(seats({.nproc = ranks(2)}, make({.cores = 512})) ==
        Lines{"|0|0-511,1024-1535|512", "|1|512-1023,1536-2047|512"});
  CHECK(seats({.nproc = ranks(17)}, make({})) == Lines(17, "|||1"));
}

TEST_CASE("no rank is confined to a single CPU unless the user asks for that") {
  CHECK(seats({.nproc = ranks(9)}, make({.smt = 1})) == Lines(9, "|||1"));
  CHECK(seats({.nproc = ranks(8)}, make({.smt = 1})).front() == "|0|0-1|2");
  CHECK(seats({.nproc = ranks(16)}, make({})).front() == "|0|0,16|1");
  CHECK(seats({.nproc = ranks(9), .bind = Bind::kCore}, make({.smt = 1})).front() == "|0|0|1");
}

TEST_CASE("golden: the other --bind modes") {
  const auto machine = make({.nodes = 2, .cores = 4, .smt = 1, .l3 = 2, .gpus = {3, 0}});
  const auto with = [&](Bind bind, std::optional<int> threads = {}) {
    return seats({.nproc = ranks(2), .threads = threads, .bind = bind}, machine);
  };
  CHECK(with(Bind::kNone) == Lines{"0|||8", "1|||8"});
  CHECK(with(Bind::kCore, 1) == Lines{"0|3|12|1", "1|0|0|1"});
  CHECK(with(Bind::kCore) == Lines{"0|2-3|8-15|8", "1|0-1|0-7|8"});
  CHECK(with(Bind::kL3) == Lines{"0|3|12-13|2", "1|0|0-1|2"});
  CHECK(with(Bind::kNuma) == Lines{"0|3|12-15|4", "1|0|0-3|4"});
  CHECK(with(Bind::kSocket) == Lines{"0|2-3|8-15|8", "1|0-1|0-7|8"});
  CHECK(seats({.nproc = ranks(4), .bind = Bind::kNuma}, make({.smt = 1})) ==
        Lines{"|0|0-7|4", "|0|0-7|4", "|1|8-15|4", "|1|8-15|4"});
  CHECK(place({.bind = Bind::kCore}, machine, {}).cpus_required);
  CHECK_FALSE(place({.nproc = ranks(2)}, machine, {}).cpus_required);
}

TEST_CASE("golden: torchrun's --numa-binding modes") {
  const auto machine = make({.nodes = 2, .cores = 5, .smt = 1, .l3 = 3, .gpus = {1, 1, 1, 2}});
  const auto with = [&](NumaBinding mode, int count = 4) {
    return seats({.nproc = ranks(count), .numa_binding = mode}, machine);
  };
  CHECK(with(NumaBinding::kNode) == Lines{"0|1|5-9|1", "1|1|5-9|1", "2|1|5-9|1", "3|2|10-14|5"});
  CHECK(with(NumaBinding::kSocket) ==
        Lines{"0|0-1|0-9|3", "1|0-1|0-9|3", "2|0-1|0-9|3", "3|2-3|10-19|5"});
  CHECK(with(NumaBinding::kExclusive) == Lines{"0|1|5-6|2", "1|1|7-8|2", "2|1|9|1", "3|2|10-14|5"});
  CHECK(with(NumaBinding::kExclusive, 1) == Lines{"0|1|5-6|2"});
  CHECK(with(NumaBinding::kCoreComplex) ==
        Lines{"0|1|5-7|1", "1|1|8-9|2", "2|1|5-7|1", "3|2|10-12|3"});
}

TEST_CASE("a binding that cannot be met says what was asked and what there is") {
  const auto refusal = [](const PlacementSpec& spec, const Machine& machine,
                          const Environment& env = {}) {
    return error_of([&] { place(spec, machine, env); });
  };
  const PlacementSpec by_node{.numa_binding = NumaBinding::kNode};
  CHECK(contains(refusal({.nproc = ranks(4), .threads = 5, .bind = Bind::kCore}, make({})),
                 "needs 20 cores for 4 ranks of 5 threads, but this job may use 16 cores"));
  CHECK(contains(refusal(by_node, make({})), "has 0 GPUs for 1 rank"));
  CHECK(contains(refusal(by_node, make({}), {{"CUDA_VISIBLE_DEVICES", "3"}}), "GPU 3 is on"));
  CHECK(contains(refusal(by_node, restricted(eight_gpus(), [](int cpu) { return cpu == 9; })),
                 "near CPUs 0-7,16-23, but this job may use only 9"));
  CHECK(contains(
      refusal({.numa_binding = NumaBinding::kExclusive}, make({.cores = 2, .gpus = {0, 0, 0}})),
      "has 2 cores for 3 GPUs"));
  CHECK(contains(refusal({.bind = Bind::kNone, .numa_binding = NumaBinding::kNode}, eight_gpus()),
                 "give one of them"));
  CHECK(contains(refusal({.bind = Bind::kL3}, {.cores = {{.cpus = {0}, .l3 = -1}}}), "no L3"));
  CHECK(contains(refusal({.nproc = ranks(8193)}, make({})), "from 1 to 8192"));
}

namespace {

struct RandomMachine {
  explicit RandomMachine(int seed) : random(seed) {
    Shape shape{up_to(4), up_to(4), up_to(9), up_to(3), up_to(4), up_to(2) == 1, up_to(3)};
    shape.gpus.resize(up_to(10) - 1);
    for (int& node : shape.gpus) node = up_to(shape.sockets * shape.nodes) - 1;
    const int odds = up_to(4);
    machine = restricted(make(shape), [&](int cpu) { return cpu == 0 || up_to(odds) == 1; });
    if (up_to(2) == 1) machine.quota = up_to(400) / 10.0;
    cores = static_cast<int>(machine.cores.size());
    count = up_to(std::min(cores, 12));
  }

  int up_to(int most) { return static_cast<int>(random() % most) + 1; }

  std::mt19937 random;
  Machine machine;
  int cores = 0;
  int count = 0;  ///< of ranks
};

}  // namespace

TEST_CASE(
    "on any machine, shares are whole cores within the budget, and disjoint unless it says so") {
  const auto seed = GENERATE(range(0, 400));
  CAPTURE(seed);
  RandomMachine drawn(seed);
  const Machine& machine = drawn.machine;
  const Bind bind = drawn.up_to(2) == 1 || drawn.count == 1 ? Bind::kCore : Bind::kAuto;
  const auto placement = place({.nproc = ranks(drawn.count), .bind = bind}, machine, {});
  if (mentions(placement.reasons, "would leave a rank a single CPU")) return;
  const bool may_overlap = mentions(placement.reasons, "one of those is shared");

  std::set<const topology::Core*> taken;
  int threads = 0;
  for (const auto& seat : placement.seats) {
    std::size_t cpus = 0;
    int own = 0;
    for (const auto& core : machine.cores) {
      if (!std::ranges::includes(seat.cpus, core.cpus)) continue;
      REQUIRE((taken.insert(&core).second || may_overlap));
      cpus += core.cpus.size();
      ++own;
    }
    REQUIRE(cpus == seat.cpus.size());
    REQUIRE((cpus > 1 || bind == Bind::kCore));
    REQUIRE((seat.threads >= 1 && seat.threads <= own));
    threads += seat.threads;
  }
  const double budget = std::min<double>(drawn.cores, machine.quota.value_or(drawn.cores));
  CHECK(threads <= std::max<double>(drawn.count, budget));
  if (bind == Bind::kAuto) CHECK(std::ssize(taken) == drawn.cores);
  if (bind == Bind::kCore && !may_overlap) CHECK(std::ssize(taken) == threads);
}

TEST_CASE("on any machine and in any mode, a mask holds CPUs near its GPU if the job has any") {
  const auto seed = GENERATE(range(0, 400));
  const auto bind = GENERATE(Bind::kAuto, Bind::kCore, Bind::kL3, Bind::kNuma, Bind::kSocket);
  CAPTURE(seed, bind);
  const RandomMachine drawn(seed);
  const auto& gpus = drawn.machine.inventory.gpus;
  for (const auto& seat :
       place({.nproc = ranks(drawn.count), .bind = bind}, drawn.machine, {}).seats) {
    if (seat.gpus.empty() || seat.cpus.empty()) continue;
    const auto& near = gpus.at(seat.local_rank).near_cpus;
    const bool holds_near = std::ranges::find_first_of(seat.cpus, near) != seat.cpus.end();
    REQUIRE(holds_near == plan::touches(drawn.machine.cores, near));
  }
}

TEST_CASE("with a rank for every NUMA node of an even machine, none holds parts of two") {
  const auto seed = GENERATE(range(0, 100));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  Shape shape{.sockets = up_to(3), .nodes = up_to(4), .cores = 6};
  const int nodes = shape.sockets * shape.nodes;
  const int count = nodes + up_to(nodes * 3);
  for (const auto& seat : place({.nproc = ranks(count)}, make(shape), {}).seats) {
    REQUIRE(seat.numa_nodes.size() == 1);
  }
}
