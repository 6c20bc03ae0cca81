#include "plan/gpus.hpp"

#include "catch.hpp"
#include "plan/machines.hpp"
#include "plan/rank_count.hpp"

using namespace launch;
using namespace machines;
using plan::count_ranks;
using plan::place;
using Kind = job::RankCount::Kind;

namespace {

const char* const kCuda = "CUDA_VISIBLE_DEVICES";
const char* const kHip = "HIP_VISIBLE_DEVICES";
const char* const kRocr = "ROCR_VISIBLE_DEVICES";

Lines uuids(const Machine& machine, const Environment& env) {
  Lines found;
  for (const auto& gpu : plan::visible_gpus(machine.inventory, env).devices) {
    found.push_back(gpu.uuid);
  }
  return found;
}

std::string refusal(const PlacementSpec& spec, const Machine& machine,
                    const Environment& env = {}) {
  return error_of([&] { place(spec, machine, env); });
}

Machine with_mig() {
  auto machine = make({.gpus = {0, 1, 1}});
  machine.inventory.gpus[1].mig = true;
  machine.inventory.gpus[1].instances = {"MIG-b1", "MIG-c2"};
  return machine;
}

}  // namespace

TEST_CASE("CUDA_VISIBLE_DEVICES is read as CUDA reads it") {
  const auto read = [](const char* list) { return uuids(eight_gpus(), {{kCuda, list}}); };
  CHECK(read("5, 2") == Lines{"GPU-a55", "GPU-a22"});
  CHECK(read("1gpu,+02") == Lines{"GPU-a11", "GPU-a22"});
  CHECK(read("GPU-a7,GPU-A33") == Lines{"GPU-a77", "GPU-a33"});
  for (const char* list : {"0,-1,1", "0,8,1", "0,,1", "0,x,1", "GPU-a0,GPU-a,GPU-a1", "0,"}) {
    CHECK(read(list) == Lines{"GPU-a00"});
  }
  for (const char* list : {"", "-1", "NoDevFiles"}) {
    CHECK(read(list).empty());
    CHECK(place({}, eight_gpus(), {{kCuda, list}}).warnings.empty());
  }
  CHECK(mentions(place({}, eight_gpus(), {{kCuda, "0,8"}}).warnings, "'8' is not exactly one GPU"));
  for (const char* list : {"1,1", "1,01", "GPU-a1,GPU-a11"}) {
    CHECK(contains(refusal({}, eight_gpus(), {{kCuda, list}}), "twice"));
  }
  CHECK(contains(refusal({}, make({}), {{kCuda, "1,01"}}), "twice"));
}

TEST_CASE("by default ranks see the inherited GPUs, and sit near the one that they index") {
  const Environment env{{kCuda, "6,1"}};
  const PlacementSpec spec{.nproc = ranks(3)};
  CHECK(seats(spec, eight_gpus(), env) ==
        Lines{"6|1|8-15,24-31|5", "1|0|0-3,16-19|4", "|0|4-7,20-23|4"});
  CHECK(variable(kCuda, spec, eight_gpus(), env) == Lines(3, "-"));
  CHECK(variable("LAUNCH_DEVICE", spec, eight_gpus(), env) == Lines{"0", "1", "-"});
}

TEST_CASE("narrowed lists keep inherited names, and otherwise hold indices") {
  const PlacementSpec each{.nproc = ranks(2), .gpus_per_rank = 1};
  CHECK(variable(kCuda, each, eight_gpus(), {{kCuda, "2,3"}}) == Lines{"2", "3"});
  CHECK(variable(kCuda, each, make({}), {{kCuda, "GPU-x,GPU-y"}}) == Lines{"GPU-x", "GPU-y"});
  CHECK(variable(kCuda, each, eight_gpus()) == Lines{"0", "1"});
  CHECK(variable("LAUNCH_DEVICE", each, eight_gpus()) == Lines{"0", "0"});
  CHECK(variable(kCuda, {.nproc = ranks(2), .gpus = "7,GPU-a2,4-5", .gpus_per_rank = 2},
                 eight_gpus()) == Lines{"7,2", "4,5"});
  CHECK(variable(kCuda, {.nproc = ranks(2), .gpus = "2,0"}, eight_gpus(), {{kCuda, "4,5,6"}}) ==
        Lines(2, "6,4"));
}

TEST_CASE("--virtual-local-rank names GPUs as torchrun does") {
  const PlacementSpec spec{.nproc = ranks(2), .virtual_local_rank = true};
  CHECK(variable(kCuda, spec, eight_gpus()) == Lines{"0", "1"});
  CHECK(variable(kCuda, spec, make({})) == Lines{"0", "1"});
  CHECK(variable(kCuda, spec, make({}), {{kCuda, "5, 3,1"}}) == Lines{"5", "3"});
  CHECK(contains(refusal(spec, make({}), {{kCuda, "5"}}), "needs 2 GPUs for 2 ranks"));
}

TEST_CASE("CUDA's own order wins over PCI order, and makes indices ambiguous") {
  auto machine = make({.smt = 1, .gpus = {0, 1}});
  const auto& gpus = machine.inventory.gpus;
  machine.inventory.seen_by_cuda = {gpus[1], gpus[0]};
  CHECK(seats({.nproc = ranks(2), .gpus_per_rank = 1}, machine) ==
        Lines{"GPU-a11|1|8-15|8", "GPU-a00|0|0-7|8"});
  CHECK(seats({.nproc = ranks(2)}, machine, {{kCuda, "0,1"}}) == Lines{"0|1|8-15|8", "1|0|0-7|8"});
}

TEST_CASE("MIG instances are devices") {
  CHECK(uuids(with_mig(), {}) == Lines{"MIG-b1", "MIG-c2"});
  CHECK(uuids(with_mig(), {{kCuda, "MIG-c"}}) == Lines{"MIG-c2"});
  const PlacementSpec each{.nproc = {Kind::kGpu}, .gpus_per_rank = 1};
  CHECK(variable(kCuda, each, with_mig()) == Lines{"MIG-b1", "MIG-c2"});
  CHECK(place(each, with_mig(), {}).warnings.empty());
  CHECK(variable(kCuda, each, with_mig(), {{kCuda, "MIG-GPU-a11/1/0,MIG-GPU-a11/2/0"}}) ==
        Lines{"MIG-GPU-a11/1/0", "MIG-GPU-a11/2/0"});
  CHECK(mentions(place({.nproc = ranks(2)}, with_mig(), {}).warnings, "--gpus-per-rank 1"));
}

TEST_CASE("ROCm's lists are narrowed at the innermost level") {
  const PlacementSpec each{.nproc = {Kind::kGpu}, .gpus_per_rank = 1};
  CHECK(variable(kRocr, each, make({}), {{kRocr, "4,6"}}) == Lines{"4", "6"});
  const Environment both{{kRocr, "4,6,7"}, {kHip, "2,0,3"}};
  CHECK(variable(kHip, each, make({}), both) == Lines{"2", "0"});
  CHECK(variable(kRocr, each, make({}), both) == Lines{"-", "-"});
  auto amd = make({.smt = 1, .gpus = {0, 0, 1}});
  amd.inventory.driver = topology::Driver::kAmd;
  CHECK(variable(kCuda, each, amd) == Lines{"0", "1", "2"});
  CHECK(variable(kCuda, {.gpus = "GPU-a2,0"}, amd) == Lines{"2,0"});
  CHECK(seats(each, amd, {{kRocr, "0,GPU-a22"}, {kCuda, "1,0"}}) ==
        Lines{"1|1|8-15|8", "0|0|0-7|8"});
  // SLURM sets the variables of every vendor unless it is told which is there.
  CHECK(variable(kCuda, each, eight_gpus(), {{kRocr, "2,3"}, {kCuda, "2,3"}}) == Lines{"2", "3"});
}

TEST_CASE("--nproc counts what the job may use") {
  auto machine = eight_gpus();
  CHECK(count_ranks({.nproc = {Kind::kAuto}}, machine, {}) == 8);
  CHECK(count_ranks({.nproc = {Kind::kGpu}}, machine, {{kCuda, "1,2,3"}}) == 3);
  CHECK(count_ranks({.nproc = {Kind::kGpu}, .gpus = "0-4", .gpus_per_rank = 2}, machine, {}) == 2);
  CHECK(count_ranks({.nproc = {Kind::kAuto}}, machine, {{kCuda, ""}}) == 32);
  for (const auto& [quota, count] : {std::pair(2.5, 2), {0.2, 1}, {100, 32}}) {
    machine.quota = quota;
    CHECK(count_ranks({.nproc = {Kind::kCpu}}, machine, {}) == count);
  }
  machine = make({});
  CHECK(contains(refusal({.nproc = {Kind::kGpu}}, machine), "found 0 GPUs"));
  CHECK(contains(refusal({.nproc = {Kind::kXpu}}, machine), "no Intel GPU"));
  machine.xpus = 12;
  CHECK(count_ranks({.nproc = {Kind::kAuto}}, machine, {}) == 12);
  CHECK(contains(refusal({.nproc = {Kind::kXpu}}, machine, {{"ONEAPI_DEVICE_SELECTOR", "*:0"}}),
                 "ZE_AFFINITY_MASK"));
}

TEST_CASE("GPU options that cannot be met say what was asked and what there is") {
  const Environment env{{kCuda, "2,3"}};
  const auto choosing = [&](const char* list) {
    return refusal({.gpus = list}, eight_gpus(), env);
  };
  CHECK(contains(refusal({.nproc = ranks(3), .gpus_per_rank = 1}, eight_gpus(), env),
                 "needs 3 GPUs for 3 ranks, but the job has 2 GPUs (CUDA_VISIBLE_DEVICES=2,3)"));
  CHECK(contains(refusal({.nproc = {Kind::kGpu}, .gpus_per_rank = 4}, eight_gpus(), env),
                 "needs 4 GPUs"));
  CHECK(contains(choosing("2"), "counts from 0 among the 2 GPUs"));
  CHECK(contains(choosing("GPU-a0"), "matches 0"));
  CHECK(contains(choosing("GPU-a"), "matches 2"));
  CHECK(contains(choosing("0,GPU-a2"), "twice"));
  for (const char* list : {"", "0,", "x", "1-0", "-1", "0-99999999999"}) {
    CHECK(contains(choosing(list), "as in 0,2-3"));
  }
  CHECK(contains(refusal({.gpus = "0"}, make({})), "no driver found"));
}

TEST_CASE("a list that the user sets for each rank is left alone") {
  const Environment env{{kCuda, "${local_rank}"}};
  CHECK(variable("LAUNCH_DEVICE", {.nproc = ranks(2)}, eight_gpus(), env) == Lines(2, "-"));
  CHECK(place({}, eight_gpus(), env).warnings.empty());
  CHECK(contains(refusal({.gpus_per_rank = 1}, eight_gpus(), env), "give one of them"));
  CHECK(contains(refusal({.nproc = {Kind::kAuto}}, eight_gpus(), env), "cannot count GPUs"));
}
