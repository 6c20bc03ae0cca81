#include "catch.hpp"
#include "plan/machines.hpp"

using namespace launch;
using namespace machines;
using plan::place;

namespace {

PlacementSpec task(int index, int count) {
  return {.task_slot = job::TaskSlot{index, count}};
}

Machine four_gpus() {
  return make({.smt = 1, .gpus = {1, 1, 0, 0}});
}

}  // namespace

TEST_CASE("tasks that share everything get the seats of one launcher's ranks") {
  const Environment env{{"CUDA_VISIBLE_DEVICES", "0,1,2,3"},
                        {"SLURM_GPUS_ON_NODE", "4"},
                        {"SLURM_CPUS_ON_NODE", "16"}};
  const auto together = seats({.nproc = ranks(4)}, four_gpus(), env);
  for (int index = 0; index < 4; ++index) {
    CHECK(seats(task(index, 4), four_gpus(), env) == Lines{together[index]});
  }
  const auto placement = place(task(3, 4), four_gpus(), env);
  CHECK(placement.local_world_size == 4);
  CHECK(placement.seats[0].local_rank == 3);
  CHECK(placement.seats[0].env.at("LAUNCH_DEVICE") == "3");
}

TEST_CASE("a task with its own CPUs keeps them all") {
  const auto machine = restricted(make({.smt = 1}), [](int cpu) { return cpu / 4 == 1; });
  CHECK(seats(task(1, 4), machine, {{"SLURM_CPU_BIND_LIST", "0x000F,0x00F0,0x0F00,0xF000"}}) ==
        Lines{"|||4"});
  CHECK(seats(task(1, 4), machine, {{"SLURM_CPUS_ON_NODE", "16"}}) == Lines{"|||4"});
}

TEST_CASE("tasks that were bound to one socket divide it") {
  const auto machine = restricted(make({.smt = 1}), [](int cpu) { return cpu >= 8; });
  const Environment env{{"SLURM_CPU_BIND_LIST", "0x00FF,0xFF00"}};
  CHECK(seats(task(1, 4), machine, env) == Lines{"|1|8-11|4"});
  CHECK(seats(task(3, 4), machine, env) == Lines{"|1|12-15|4"});
}

TEST_CASE("tasks with their own GPU take their share of the CPUs, unless it is far from that") {
  const Lines expected{"0|0|0-3|4", "1|||4", "2|||4", "3|1|12-15|4"};
  for (int index = 0; index < 4; ++index) {
    const Environment env{{"CUDA_VISIBLE_DEVICES", std::to_string(index)},
                          {"SLURM_GPUS_ON_NODE", "4"}};
    CHECK(seats(task(index, 4), make({.smt = 1, .gpus = {0, 1, 0, 1}}), env) ==
          Lines{expected[index]});
    CHECK(variable("LAUNCH_DEVICE", task(index, 4), four_gpus(), env) == Lines{"0"});
  }
}

TEST_CASE("tasks that share a few GPUs take one each, or are refused isolation") {
  Environment env{{"CUDA_VISIBLE_DEVICES", "2,3"}, {"SLURM_GPUS_ON_NODE", "4"}};
  auto spec = task(3, 4);
  spec.gpus_per_rank = 1;
  CHECK(variable("CUDA_VISIBLE_DEVICES", spec, four_gpus(), env) == Lines{"3"});
  env["SLURM_GPUS_ON_NODE"] = "2";
  CHECK(contains(error_of([&] { place(spec, four_gpus(), env); }), "needs 4 GPUs"));
}

TEST_CASE("a task's threads respect the job's quota and what SLURM allotted") {
  auto machine = make({.smt = 1});
  CHECK(variable("OMP_NUM_THREADS", task(0, 2), machine, {{"SLURM_CPUS_PER_TASK", "3"}}) ==
        Lines{"3"});
  machine.quota = 4;
  CHECK(variable("OMP_NUM_THREADS", task(0, 2), machine, {{"SLURM_CPU_BIND_LIST", "1,2"}}) ==
        Lines{"2"});
}
