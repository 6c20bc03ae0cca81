#include "supervise/testimony.hpp"

#include "catch.hpp"

using namespace launch;
using namespace launch::supervise;

TEST_CASE("an error explains a rank's end only if it is recent, and came before our signal") {
  const Complaint error{.message = "ValueError", .time = 1000};
  CHECK(weigh({.printed = error}, 1001));
  CHECK(!weigh({.printed = error}, 2000));
  CHECK(weigh({.recorded = error}, 2000));
  CHECK(!weigh({.recorded = error, .signalled_at = 999}, 1001));
}

TEST_CASE("an error file is preferred, and what was printed may show it to be about a peer") {
  const auto complaint = weigh({.printed = Complaint{"gloo: closed", 1000, true},
                                .recorded = Complaint{"RuntimeError", 1000}},
                               1001);
  CHECK((complaint->message == "RuntimeError" && complaint->about_peer));
}

TEST_CASE("only the likeliest of many witnesses keep their last lines") {
  std::vector<RankResult> ranks;
  ranks.reserve(100);
  for (int rank = 0; rank < 100; ++rank)
    ranks.push_back({.rank = rank, .status = 1, .complaint = Complaint{"error", 5, rank != 99}});
  const auto lined_up = line_up_witnesses(ranks, 100, [](const auto&) { return "words\n"; });
  CHECK(lined_up.front().rank == 99);
  CHECK(std::ranges::count_if(
            lined_up, [](const auto& rank) { return !rank.last_lines.empty(); }) == kMostWitnesses);
}

TEST_CASE("a rank's success does not count while another was never started") {
  const auto no_output = [](const auto&) { return ""; };
  CHECK(line_up_witnesses({{.status = 0}}, 2, no_output).at(0).told_to_stop);
  CHECK(!line_up_witnesses({{.status = 0}}, 1, no_output).at(0).told_to_stop);
}
