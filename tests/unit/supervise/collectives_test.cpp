#include "supervise/collectives.hpp"

#include "catch.hpp"

using namespace launch;
using namespace launch::supervise;

namespace {

using Ranks = std::vector<std::vector<GroupCalls>>;

GroupCalls past(const std::string& group, std::int64_t entered) {
  return {group, group, entered};
}

GroupCalls waiting(const std::string& group, std::int64_t number,
                   const Call& how = {0, "all_reduce", "8 Float"}) {
  const Call call{number, how.operation, how.shape};
  return {group, group, number, call, {call}};
}

std::optional<Disagreement> match(const Ranks& ranks) {
  std::vector<RankCalls> calls;
  for (const auto& groups : ranks) calls.push_back({static_cast<int>(calls.size()), groups});
  return match_collectives(calls);
}

}  // namespace

TEST_CASE("ranks that all wait in one collective show nothing") {
  CHECK(!match(Ranks(4, {waiting("dp", 7)})));
  CHECK(!match({{past("dp", 7)}, {past("dp", 6)}}));
}

TEST_CASE("a chain of waits is followed across groups to its end") {
  const auto found = match({{waiting("dp0", 5), past("tp0", 9)},
                            {waiting("dp1", 5), past("tp0", 9)},
                            {past("dp0", 4), waiting("tp1", 9)},
                            {past("dp1", 4), past("tp1", 8)}})
                         .value();
  CHECK((found.ranks == std::vector{3} && found.clear && !found.mismatch));
  CHECK(found.words.starts_with("never entered all_reduce"));
}

TEST_CASE("a rank that calls something else is named, with both calls") {
  Ranks ranks(4, {waiting("dp", 7)});
  SECTION("another operation") {
    ranks[2] = {waiting("dp", 7, {0, "broadcast", "8 Float"})};
    CHECK(match(ranks)->words ==
          "called broadcast where the others called all_reduce 7 of group dp");
  }
  SECTION("another size") {
    ranks[2] = {waiting("dp", 7, {0, "all_reduce", "9 Float"})};
    CHECK(match(ranks)->words ==
          "called all_reduce 7 of group dp on 9 Float where the others called it on 8 Float");
  }
  SECTION("another group") {
    for (auto& rank : ranks) rank.push_back(past("tp", 0));
    ranks[2] = {past("dp", 6), waiting("tp", 1)};
    CHECK(match(ranks)->words ==
          "called all_reduce 1 of group tp where the others called all_reduce 7 of group dp");
  }
  CHECK(match(ranks)->ranks == std::vector{2});
}

TEST_CASE("of two that differ neither is named, and a rank that was not heard leaves doubt") {
  const auto tie = match({{waiting("dp", 7)}, {waiting("dp", 7, {0, "barrier"})}}).value();
  CHECK((tie.ranks.empty() && !tie.clear && contains(tie.words, "barrier")));
  CHECK(!match({{waiting("dp", 7)}, {past("dp", 6)}, {}})->clear);
}

TEST_CASE("a missing rank may be waiting to receive from one that waits in no collective") {
  const auto found = match({{past("a", 5)}, {past("a", 5)}, {waiting("b", 6)}, {past("b", 5)}});
  CHECK((found->ranks == std::vector{3} && !found->clear));
}
