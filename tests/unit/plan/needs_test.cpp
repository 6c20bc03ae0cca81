#include "plan/needs.hpp"

#include "catch.hpp"

using namespace launch;
using plan::Needs;
using topology::Effort;
using Kind = job::RankCount::Kind;

TEST_CASE("the driver is asked only as much as the options need") {
  job::JobSpec job;
  Environment env;
  const Needs needs(job, env);
  CHECK(!needs.gpus_to_count());
  job.placement.nproc.kind = Kind::kGpu;
  CHECK((needs.gpus_to_count() && needs.gpu_effort() == Effort::kCount));
  job.placement.gpus_per_rank = 1;
  CHECK(needs.gpu_effort() == Effort::kExact);
  env["CUDA_VISIBLE_DEVICES"] = "";
  CHECK(!needs.gpus_to_count());
}

TEST_CASE("the layout of the CPUs is read only where it can change the plan") {
  job::JobSpec job;
  Environment env;
  const Needs needs(job, env);
  CHECK(needs.layout(2, 8));
  CHECK(!needs.layout(16, 8));
  env["OMP_NUM_THREADS"] = "2";
  CHECK(!needs.layout(1, 8));
}

TEST_CASE("a list of GPUs in the environment stands in for a driver that fails") {
  job::JobSpec job;
  Environment env;
  job.placement.nproc.kind = Kind::kGpu;
  const Needs needs(job, env);
  CHECK(needs.lacks_answer({.failure = "the driver hangs"}));
  env["CUDA_VISIBLE_DEVICES"] = "0,1";
  CHECK(!needs.lacks_answer({.failure = "the driver hangs"}));
}
