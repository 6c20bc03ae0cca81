#include "catch.hpp"
#include "inspect/ctl_render.hpp"
#include "inspect/memory.hpp"
#include "inspect/stack_text.hpp"
#include "inspect/stacks.hpp"
#include "os/files.hpp"

using namespace launch;
using namespace launch::inspect;

namespace {

const std::vector<Frame> kWaiting{
    {"all_reduce", "/v/site-packages/torch/distributed/distributed_c10d.py", 9},
    {"main", "/w/train.py", 88}};
const std::vector<Frame> kReading{{"read_shard", "/w/data.py", 31}, {"main", "/w/train.py", 80}};

std::vector<RankStack> all_waiting(int count) {
  std::vector<RankStack> stacks;
  for (int rank = 0; rank < count; ++rank) stacks.push_back({rank, "h", 'S', "futex", kWaiting});
  return stacks;
}

}  // namespace

TEST_CASE("the odd stack is pointed out") {
  auto stacks = all_waiting(8);
  CHECK_FALSE(diagnose(stacks).odd_rank);
  stacks[2].frames = kReading;
  CHECK(diagnose(stacks).sentence ==
        "ranks 0-1,3-7 wait in all_reduce (train.py:88); rank 2 is in read_shard (data.py:31)");
  CHECK(diagnose(stacks).odd_rank == 2);
  stacks[5].state = 'T';
  CHECK(diagnose(stacks).odd_rank == 5);
}

TEST_CASE("of two ranks, the one that does not wait for the other is odd") {
  auto stacks = all_waiting(2);
  stacks[1].frames = kReading;
  CHECK(diagnose(stacks).odd_rank == 1);
  stacks[0].frames = {{"other", "/w/x.py", 1}};
  CHECK_FALSE(diagnose(stacks).odd_rank);
}

TEST_CASE("a fresh heartbeat clears a rank, however odd its stack") {
  std::vector<RankStack> stacks{{0, "h", 'S', "", {{"loop", "/w/x.py", 1}}, true},
                                {1, "h", 'S', "", kReading},
                                {2, "h", 'S', "", kReading}};
  CHECK(diagnose(stacks).odd_rank == 1);
}

TEST_CASE("a dump is read as far as its lines are whole") {
  const std::string dump =
      "Stack (most recent call first):\n  File \"a \"b\".py\", line 3 in f\n  ...\n"
      "  File \"c.py\", line 4 in ma";
  CHECK(parse_faulthandler_dump(dump) == std::vector<Frame>{{"f", "a \"b\".py", 3}});
  CHECK(parse_py_spy("Permission denied").empty());
}

TEST_CASE("the status table fits a screen, and keeps the most silent ranks") {
  Gathered<RankStatus> status;
  for (int rank = 0; rank < 256; ++rank) {
    status.items.push_back({rank,
                            "gpu-node-\x1b[2J-0017.example",
                            "sleeping",
                            4194304,
                            {100, 101, 102},
                            {"GPU-0123456789"},
                            1600,
                            123ULL << 30,
                            rank == 200 ? 59min + 59s : 1s,
                            3});
  }
  const auto lines = split(trim(status_table(status, 23)), '\n');
  CHECK(lines.size() <= 23);
  CHECK(lines[lines.size() - 2].starts_with("200 "));
  for (const auto& line : lines) CHECK((line.size() <= 80 && !contains(line, "\x1b")));
}

TEST_CASE("the memory of a v2 cgroup is read along its path") {
  const std::string parent = os::make_unique_folder("/tmp/launch-test-").value();
  const std::string leaf = parent + "/leaf";
  os::make_folders(leaf);
  os::replace_file(leaf + "/memory.max", "max\n");
  os::replace_file(leaf + "/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n");
  os::replace_file(parent + "/memory.max", "1073741824\n");
  os::replace_file(parent + "/memory.current", "973742144\n");
  os::replace_file(parent + "/memory.stat", "anon 1\ninactive_file 300\nactive_file 20\n");
  const Memory memory({leaf, parent});
  CHECK(memory.kills() == 2);
  CHECK(memory.describe_limit() == "the cgroup's limit is 1 GiB");
  CHECK(memory.available() == 99'000'000 - (32 << 20));
  os::remove_tree(parent);
}
