#include "catch.hpp"
#include "report/report.hpp"
#include "supervise/judge.hpp"

using namespace launch;

TEST_CASE("a summary fits one screen, whatever the ranks and their lines") {
  const std::size_t width = GENERATE(1, 70, 100, 500);
  supervise::NodeResult result;
  for (int rank = 0; rank < 4096; ++rank) {
    auto& entry = result.ranks.emplace_back(
        supervise::RankResult{.rank = rank, .host = "h", .status = 1, .log_folder = "/logs/r"});
    entry.complaint = {std::string(width, 'e'), 0, rank != 77};
    if (rank % 2 == 0) entry.complaint.reset();
    entry.told_to_stop = entry.killed_by_us = rank % 2 == 0;
  }
  for (int line = 0; line < 20; ++line)
    result.ranks[77].last_lines += std::to_string(line) + std::string(width, 'x') + "\n";

  const auto lines = report::summary(supervise::judge({result}, {}, {}));
  std::size_t rows = 0;
  for (const auto& line : lines) rows += (line.size() + 8 + 79) / 80;
  CHECK(rows <= 22);
  CHECK(lines.front().starts_with("rank 77 on h exited 1: e"));
  CHECK(lines[lines.size() - 3].starts_with("  19x"));
  CHECK(lines[lines.size() - 2] == "2047 ranks lost a peer; 2048 ranks stopped by launch");
  CHECK(lines.back() == "logs: /logs/r");
}
