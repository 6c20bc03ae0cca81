#include "keep/intake.hpp"

#include <algorithm>
#include <utility>

namespace launch::keep {

Intake::Intake(Holdings& holdings, Seat seat, int world_size, std::int64_t generation)
    : holdings_(holdings),
      seat_(std::move(seat)),
      world_size_(world_size),
      reached_{.generation = generation, .step = -1} {}

std::optional<Intake::Room> Intake::make_room(int rank, std::int64_t step, bool replicated,
                                              int most) {
  if (!unvouched_.empty() && !std::exchange(knows_who_vouches_, true)) admit_vouched();
  const PieceId id{{reached_.generation, step, replicated ? 0 : world_size_},
                   replicated ? 0 : rank};
  auto room = holdings_.make_room(id.rank, most - static_cast<int>(unvouched_.size()));
  last_calls_[rank] = {step, replicated, !room};
  if (!room) return std::nullopt;
  return Room{id, std::move(*room)};
}

void Intake::take(Piece piece) {
  if (closed_) return;
  if (piece.id.version.replicated()) {
    unvouched_.push_back(std::move(piece));
  } else {
    holdings_.add(std::move(piece));
  }
  admit_vouched();
}

void Intake::expect_word_of(int rank) {
  vouched_.try_emplace(rank, -1);
}

void Intake::vouch(int rank, std::int64_t step) {
  vouched_[rank] = step;
  admit_vouched();
}

void Intake::end_rank(int rank) {
  ended_.insert(rank);
  admit_vouched();
}

bool Intake::is_vouched_for(std::int64_t step) const {
  for (int rank = seat_.first_rank + 1; seat_.has_rank(rank); ++rank) {
    if (ended_.contains(rank)) continue;
    const auto word = vouched_.find(rank);
    if (word == vouched_.end() ? !knows_who_vouches_ : word->second < step) return false;
  }
  return true;
}

void Intake::admit_vouched() {
  if (closed_) return;
  while (!unvouched_.empty() && is_vouched_for(unvouched_.front().id.version.step)) {
    holdings_.add(std::move(unvouched_.front()));
    unvouched_.erase(unvouched_.begin());
  }
  const auto whole = holdings_.whole(seat_);
  if (!whole.empty() && whole.back().generation == reached_.generation) reached_ = whole.back();
}

std::vector<std::int64_t> Intake::steps_of(int rank) const {
  std::vector<std::int64_t> steps = holdings_.steps_ahead(rank);
  for (const auto& piece : unvouched_) steps.push_back(piece.id.version.step);
  return steps;
}

std::vector<Piece> Intake::pieces() const {
  std::vector<Piece> all = holdings_.pieces();
  all.insert(all.end(), unvouched_.begin(), unvouched_.end());
  return all;
}

std::vector<Cadence> Intake::cadences() const {
  std::vector<Cadence> distinct;
  for (const auto& [rank, call] : last_calls_) {
    Cadence own{rank, call.step, steps_of(rank), call.waits};
    const auto is_alike = [&](const Cadence& other) {
      return other.asked == own.asked && other.steps == own.steps && other.waits == own.waits;
    };
    if (std::ranges::none_of(distinct, is_alike)) distinct.push_back(std::move(own));
  }
  return distinct;
}

bool Intake::is_exhausted() const {
  const auto first = last_calls_.find(seat_.first_rank);
  const bool replicated = first != last_calls_.end() && first->second.replicated;
  return std::ranges::any_of(ended_, [&](int rank) {
    if (rank != seat_.first_rank && (replicated || vouched_.contains(rank))) return false;
    return steps_of(rank).empty();
  });
}

}  // namespace launch::keep
