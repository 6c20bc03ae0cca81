#include "keep/restoration.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <set>

#include "base/error.hpp"

namespace launch::keep {
namespace {

// The failure before these was the first at that step, so this makes three.
constexpr int kFailuresBeforeFallback = 2;

using Holders = std::map<PieceId, std::set<int>>;  // launchers

Holders holders_in(const std::vector<Status>& stock, std::vector<PieceId> Status::* list) {
  Holders holders;
  for (int launcher = 0; launcher < std::ssize(stock); ++launcher) {
    for (const auto& piece : stock[launcher].*list) holders[piece].insert(launcher);
  }
  return holders;
}

bool fits(const Version& version, const std::vector<Status>& stock) {
  int world_size = 0;
  for (const auto& status : stock) world_size += status.seat.ranks;
  return version.replicated() || version.world_size == world_size;
}

class Planner {
 public:
  explicit Planner(const std::vector<Status>& stock)
      : stock_(stock),
        memory_(holders_in(stock, &Status::in_memory)),
        disk_(holders_in(stock, &Status::on_disk)) {}

  std::set<Version, std::greater<>> versions() const {
    std::set<Version, std::greater<>> all;
    for (const Holders* holders : {&memory_, &disk_}) {
      for (const auto& [piece, launchers] : *holders) all.insert(piece.version);
    }
    return all;
  }

  /// Nothing if some rank cannot get its piece.
  std::optional<std::vector<Move>> moves_for(const Version& version) {
    std::map<std::pair<int, PieceId>, Move> moves;  // several may want one piece off one disk
    for (int launcher = 0; launcher < std::ssize(stock_); ++launcher) {
      for (const auto& piece : stock_[launcher].seat.pieces_of(version)) {
        if (memory_[piece].contains(launcher)) continue;
        const auto move = move_towards(launcher, piece);
        if (!move) return std::nullopt;
        moves.try_emplace({move->to, piece}, *move);
      }
    }
    std::vector<Move> list;
    for (const auto& [key, move] : moves) list.push_back(move);
    return list;
  }

 private:
  std::optional<Move> move_towards(int launcher, const PieceId& piece) {
    const bool may_fetch = std::ranges::count(stock_[launcher].not_fetched, piece) == 0;
    if (const auto peer = server_among(memory_[piece], launcher); peer && may_fetch)
      return Move{piece, launcher, peer};
    if (disk_[piece].contains(launcher)) return Move{piece, launcher};
    // Another node reads it from its own disk, and can then be asked for it.
    if (const auto peer = server_among(disk_[piece], launcher); peer && may_fetch)
      return Move{piece, *peer};
    return std::nullopt;
  }

  // The next one after `launcher`, so that not all ask the same.
  std::optional<int> server_among(const std::set<int>& holders, int launcher) const {
    if (holders.empty()) return std::nullopt;
    const auto next = holders.upper_bound(launcher);
    const int holder = next != holders.end() ? *next : *holders.begin();
    return stock_[holder].seat.port != 0 ? std::optional(holder) : std::nullopt;
  }

  const std::vector<Status>& stock_;
  Holders memory_;
  Holders disk_;
};

}  // namespace

Restoration plan_restoration(const std::vector<Status>& stock,
                             std::optional<std::int64_t> below_step) {
  Planner planner(stock);
  Restoration plan;
  for (const auto& version : planner.versions()) {
    if (!plan.newest_seen) plan.newest_seen = version;
    if (!fits(version, stock) || (below_step && version.step >= *below_step)) continue;
    if (auto moves = planner.moves_for(version))
      return {version, std::move(*moves), plan.newest_seen};
  }
  return plan;
}

std::vector<Version> whole_on_disk(const std::vector<Status>& stock) {
  std::map<Version, int, std::greater<>> counts;
  for (const auto& [piece, launchers] : holders_in(stock, &Status::on_disk))
    ++counts[piece.version];
  std::vector<Version> whole;
  for (const auto& [version, count] : counts) {
    if (fits(version, stock) && count >= version.world_size) whole.push_back(version);
  }
  return whole;
}

bool has_any_on_disk(const std::vector<Status>& stock) {
  return std::ranges::any_of(holders_in(stock, &Status::on_disk),
                             [&](const auto& entry) { return fits(entry.first.version, stock); });
}

// A rank that was killed from outside, or a node that was lost, says nothing about the state.
void Setbacks::note_failure(supervise::Reason reason, int exit_code) {
  using enum supervise::Reason;
  const bool from_outside =
      std::ranges::any_of(std::array{SIGHUP, SIGINT, SIGKILL, SIGTERM},
                          [&](int signal) { return exit_code == exit_status::of_signal(signal); });
  const bool by_itself =
      reason == kException || reason == kExit || reason == kSignal || reason == kHang;
  if (by_itself && !from_outside) ++failures_;
}

std::optional<std::int64_t> Setbacks::consider(std::int64_t newest_step) {
  if (newest_step > furthest_) *this = Setbacks();
  furthest_ = std::max(newest_step, furthest_.value_or(newest_step));
  if (failures_ < kFailuresBeforeFallback) return std::nullopt;
  failures_ = 0;
  return std::min(newest_step, last_fallback_.value_or(newest_step));
}

void Setbacks::note_fallback(std::int64_t step) {
  last_fallback_ = step;
}

}  // namespace launch::keep
