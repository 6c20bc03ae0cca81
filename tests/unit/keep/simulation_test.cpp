// Whole jobs on the pure parts of lib/keep: ranks keep at their own pace, orders arrive late and
// unevenly, and at a random moment ranks or a node die.
#include <random>
#include <set>

#include "catch.hpp"
#include "keep/agreement.hpp"
#include "keep/holdings.hpp"
#include "keep/restoration.hpp"

using namespace launch;
using namespace launch::keep;

namespace {

constexpr int kMostPieces = 4;

struct SimulatedNode {
  Seat seat;
  Holdings holdings;
  std::vector<std::int64_t> steps;  ///< the last that each rank has kept
  std::set<int> writing;
  std::vector<PieceId> to_copy;
  std::optional<Finished> copy;
  bool has_order = false;
  std::optional<Status> answer;
};

class Simulation {
 public:
  explicit Simulation(int seed) : random_(seed), nodes_(2 + below(3)), ranks_(1 + below(3)) {
    begin(std::nullopt);
  }

  void run(int moves) {
    for (int i = 0; i < moves; ++i) {
      const int launcher = below(static_cast<int>(nodes_.size()));
      const int what = below(4);
      if (what < 2) move_rank(nodes_[launcher], below(ranks_));
      if (what == 2) obey(launcher);
      if (what == 3) copy_one(launcher);
    }
  }

  /// Returns the version restored, having checked that no better one was promised.
  std::optional<Version> fail(bool lose_node) {
    const auto promised = lose_node ? agreement_->pins().copied : kept_by_all_;
    if (lose_node) {
      nodes_.erase(nodes_.begin() + below(static_cast<int>(nodes_.size())));
      nodes_.emplace_back();
    }
    seat_nodes();
    Restoration plan;
    while (!(plan = plan_restoration(stock())).moves.empty()) {
      for (const auto& move : plan.moves)
        nodes_[move.to].holdings.add(*nodes_[move.from.value()].holdings.find(move.piece));
    }
    REQUIRE(plan.version >= promised);
    begin(plan.version);
    for (auto& node : nodes_) {
      for (const auto& id :
           plan.version ? node.seat.pieces_of(*plan.version) : std::vector<PieceId>())
        REQUIRE(node.holdings.find(id) != nullptr);
    }
    return plan.version;
  }

  std::optional<Version> copied() const { return agreement_->pins().copied; }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  int world_size() const { return ranks_ * static_cast<int>(nodes_.size()); }

  void seat_nodes() {
    seats_.clear();
    for (auto& node : nodes_) {
      const int index = static_cast<int>(seats_.size());
      seats_.push_back(node.seat = {std::to_string(index), index * ranks_, ranks_, "", 1});
    }
  }

  std::vector<Status> stock() const {
    std::vector<Status> all;
    for (const auto& node : nodes_) {
      all.push_back({node.seat});
      for (const auto& piece : node.holdings.pieces()) all.back().in_memory.push_back(piece.id);
    }
    return all;
  }

  void begin(const std::optional<Version>& restored) {
    seat_nodes();
    ++generation_;
    kept_by_all_ = restored;
    agreement_.emplace(Agreement::Settings{.copies = true}, restored, LastSave());
    for (auto& node : nodes_) {
      node = {node.seat, node.holdings, std::vector(ranks_, restored ? restored->step : 0)};
      node.holdings.begin(node.seat, restored);
    }
  }

  // A keep has two halves, and a death may come between them.
  void move_rank(SimulatedNode& node, int local_rank) {
    const int rank = node.seat.first_rank + local_rank;
    if (node.writing.erase(rank) == 0) {
      if (node.holdings.make_room(rank, kMostPieces)) node.writing.insert(rank);
      return;
    }
    node.holdings.add({{{generation_, ++node.steps[local_rank], world_size()}, rank}});
    const auto pieces = node.holdings.pieces();
    REQUIRE(std::ranges::count(pieces, rank, [](const Piece& piece) { return piece.id.rank; }) <=
            kMostPieces);
    std::int64_t slowest = node.steps[local_rank];
    for (const auto& each : nodes_) slowest = std::min(slowest, std::ranges::min(each.steps));
    if (slowest > (kept_by_all_ ? kept_by_all_->step : 0))
      kept_by_all_ = {generation_, slowest, world_size()};
  }

  // A node takes the order in one turn and answers in a later one. The last answer ends the round.
  void obey(int launcher) {
    SimulatedNode& node = nodes_[launcher];
    if (!std::exchange(node.has_order, true)) return take_order(launcher);
    if (!node.answer)
      node.answer = {.seat = node.seat, .whole = node.holdings.whole(node.seat), .copy = node.copy};
    if (!std::ranges::all_of(nodes_, [](const auto& each) { return each.answer.has_value(); }))
      return;
    std::vector<Status> statuses;
    for (auto& each : nodes_) {
      statuses.push_back(*std::exchange(each.answer, std::nullopt));
      each.has_order = false;
    }
    agreement_->hear(statuses, TimePoint());
  }

  void take_order(int launcher) {
    SimulatedNode& node = nodes_[launcher];
    const Pins pins = agreement_->pins();
    if (pins.copying && pins.copying != node.holdings.pins().copying)
      node.to_copy = seats_[copied_by(launcher, seats_, 1).at(0)].pieces_of(*pins.copying);
    node.holdings.pin(node.seat, pins);
  }

  void copy_one(int launcher) {
    SimulatedNode& node = nodes_[launcher];
    if (node.to_copy.empty()) return;
    const PieceId id = node.to_copy.back();
    node.to_copy.pop_back();
    const Piece* source = nodes_[id.rank / ranks_].holdings.find(id);
    REQUIRE(source != nullptr);
    node.holdings.make_room(id.rank, 2);
    node.holdings.add(*source);
    if (node.to_copy.empty()) node.copy = {id.version};
  }

  std::mt19937 random_;
  std::vector<SimulatedNode> nodes_;
  int ranks_;
  std::vector<Seat> seats_;
  std::int64_t generation_ = 0;
  std::optional<Agreement> agreement_;
  std::optional<Version> kept_by_all_;
};

}  // namespace

TEST_CASE("a failed rank costs no step that all had kept, and a lost node none that was copied") {
  const auto seed = GENERATE(range(0, 100));
  CAPTURE(seed);
  std::mt19937 random(seed);
  Simulation job(seed);
  for (int failure = 0; failure < 8; ++failure) {
    job.run(static_cast<int>(random() % 600));
    job.fail(random() % 2 == 0);
  }
  // Nobody waits for good: steps go on, and so do their copies.
  const auto restored = job.fail(false);
  job.run(3000);
  CHECK(job.copied() > restored);
}

TEST_CASE("pieces of one step from two attempts are never mixed") {
  const std::vector<Status> stock{
      {.seat = {.ranks = 1, .port = 1}, .in_memory = {{{1, 8, 2}, 0}, {{1, 9, 2}, 0}}},
      {.seat = {.first_rank = 1, .ranks = 1, .port = 1},
       .in_memory = {{{1, 8, 2}, 1}, {{2, 9, 2}, 1}}}};
  CHECK(plan_restoration(stock).version == Version{1, 8, 2});
}

TEST_CASE("only a job's own failures, without progress, lead back to an older state") {
  using supervise::Reason;
  Setbacks setbacks;
  const auto after = [&](Reason reason, int status, int newest_step) {
    setbacks.note_failure(reason, status);
    return setbacks.consider(newest_step);
  };
  for (int step = 1; step <= 9; ++step) CHECK_FALSE(after(Reason::kException, 1, step));
  for (int i = 0; i < 9; ++i)
    CHECK_FALSE((after(Reason::kSignal, 137, 9) || after(Reason::kNodeLost, 125, 9)));
  CHECK_FALSE(after(Reason::kException, 1, 9));
  CHECK(after(Reason::kSignal, 139, 9) == 9);
  setbacks.note_fallback(8);
  CHECK_FALSE(after(Reason::kException, 1, 9));
  CHECK(after(Reason::kException, 1, 9) == 8);
}

TEST_CASE("copies go to another host, where several launchers share one") {
  const std::vector<Seat> seats{{"a"}, {"a"}, {"b"}, {"b"}};
  for (int launcher = 0; launcher < 4; ++launcher)
    CHECK(copied_by(launcher, seats, 3) == std::vector{(launcher + 2) % 4});
}
