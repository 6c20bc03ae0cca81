#include "job/validate.hpp"

#include "catch.hpp"

using namespace launch;

namespace {

// What `validate` says to a plain job after `change`.
std::string objection_to(void (*change)(job::JobSpec&)) {
  job::JobSpec spec{.program = {.name = "t.py"}};
  change(spec);
  return error_of([&] { job::validate(spec); });
}

using Spec = job::JobSpec&;

}  // namespace

TEST_CASE("a job needs a program, and nothing else") {
  CHECK(objection_to([](Spec) {}).empty());
  CHECK(objection_to([](Spec s) { s.program.name = ""; }).starts_with("no program"));
}

TEST_CASE("--no-python contradicts the options for Python, unless --run-path overrides it") {
  CHECK(objection_to([](Spec s) {
          s.program.no_python = s.program.module = true;
        }).starts_with("-m "));
  CHECK(objection_to([](Spec s) {
          s.program = {.name = "t", .no_python = true, .python = "p"};
        }).starts_with("--python "));
  CHECK(objection_to([](Spec s) {
          s.program = {
              .name = "t", .module = true, .no_python = true, .run_path = true, .python = "p"};
        }).empty());
}

TEST_CASE("an option that depends on another names it") {
  CHECK(contains(objection_to([](Spec s) { s.json = true; }), "needs --dry-run"));
  CHECK(contains(objection_to([](Spec s) { s.placement.topology_file = "m.xml"; }),
                 "needs --dry-run"));
  CHECK(
      contains(objection_to([](Spec s) { s.supervision.startup_timeout = 1s; }), "--hang-timeout"));
  CHECK(objection_to([](Spec s) {
          s.json = s.dry_run = true;
          s.placement.topology_file = "m.xml";
          s.supervision.startup_timeout = s.supervision.hang_timeout = 1s;
        }).empty());
}

TEST_CASE("a standalone job may be elastic, but cannot need two nodes") {
  CHECK(objection_to([](Spec s) { s.rendezvous = {.standalone = true, .max_nodes = 2}; }).empty());
  CHECK(objection_to([](Spec s) {
          s.rendezvous = {.standalone = true, .min_nodes = 2};
        }).starts_with("--standalone "));
}

TEST_CASE("payloads share neither a name nor standard input") {
  CHECK(objection_to([](Spec s) { s.payloads.sources = {{"A", "-"}, {"B", "b"}}; }).empty());
  CHECK(objection_to([](Spec s) {
          s.payloads.sources = {{"A", "a"}, {"A", "b"}};
        }).starts_with("payload A is given twice"));
  CHECK(objection_to([](Spec s) {
          s.payloads.sources = {{"A", "-"}, {"B", "/dev/stdin"}};
        }).starts_with("payloads A and B both"));
  CHECK(objection_to([](Spec s) {
          s.payloads.sources = {{"A", "-"}};
          s.output.stdin_chosen = true;
        }).starts_with("payload A and --stdin 0 both"));
}
