#include "plan/threads.hpp"

#include "catch.hpp"
#include "plan/machines.hpp"

using namespace launch;
using namespace machines;
using plan::place;
using plan::thread_variables;

TEST_CASE("our thread variables never override or outrank the user's") {
  const Environment both{{"OMP_NUM_THREADS", "4"}, {"RAYON_NUM_THREADS", "4"}};
  CHECK(thread_variables(4, {}) == both);
  CHECK(thread_variables(4, {{"OMP_NUM_THREADS", ""}, {"MKL_NUM_THREADS", "2"}}) == both);
  CHECK(thread_variables(4, {{"OMP_NUM_THREADS", "4"}}) == Environment{{"RAYON_NUM_THREADS", "4"}});
  CHECK(thread_variables(4, {{"RAYON_RS_NUM_CPUS", "9"}}) == Environment{{"OMP_NUM_THREADS", "4"}});
  CHECK(thread_variables(96, {}).at("NUMEXPR_NUM_THREADS") == "64");
  CHECK(thread_variables(4, {{"NUMEXPR_MAX_THREADS", "2"}}).at("NUMEXPR_NUM_THREADS") == "2");
}

TEST_CASE("--threads overrides the budget, and the user's variable overrides that, aloud") {
  const auto machine = make({.smt = 1});
  const PlacementSpec spec{.nproc = ranks(2), .threads = 20};
  CHECK(seats(spec, machine) == Lines{"|0|0-7|20", "|1|8-15|20"});
  CHECK(mentions(place(spec, machine, {}).reasons, "ranks 0-1: bound to fewer CPUs than threads"));
  const auto placement = place(spec, machine, {{"OMP_NUM_THREADS", "3,2"}});
  CHECK_FALSE(mentions(placement.reasons, "fewer CPUs"));
  CHECK(placement.seats[0].threads == 3);
  CHECK_FALSE(placement.seats[0].env.contains("OMP_NUM_THREADS"));
  CHECK(mentions(placement.warnings, "OMP_NUM_THREADS=3,2 wins over --threads 20"));
  CHECK(place(spec, machine, {{"OMP_NUM_THREADS", "20"}}).warnings.empty());
  CHECK(mentions(place({}, machine, {{"MKL_NUM_THREADS", "2"}}).reasons, "MKL and PyTorch"));
}

TEST_CASE("variables that pin threads get a warning, and harmless values do not") {
  const auto count = [](const Environment& env) { return plan::pinning_warnings(env).size(); };
  CHECK(count({{"OMP_PROC_BIND", "true"}, {"OMP_PLACES", "cores"}}) == 1);
  CHECK(count({{"OMP_PLACES", "cores"}, {"GOMP_CPU_AFFINITY", "0-3"}}) == 2);
  CHECK(count({{"KMP_AFFINITY", "granularity=fine,compact,1,0"}}) == 1);
  CHECK(count({{"OMP_PROC_BIND", "FALSE"}, {"OMP_PLACES", "cores"}}) == 0);
  CHECK(count({{"KMP_AFFINITY", "verbose,disabled"}}) == 0);
  CHECK(count({}) == 0);
}
