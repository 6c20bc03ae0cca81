// The node's part in the leader's orders. Any order may come twice.
#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "keep/node.hpp"
#include "net/address.hpp"

namespace launch::keep {
namespace {

using Kind = Order::Kind;

// The leader hears from all nodes at once, so one without news must not hold up the others' for
// long.
constexpr Duration kAnswerAtLatest = 200ms;
// In a large job every node sees every file of a shared disk, and tells only of its own ranks'.
constexpr std::size_t kMostFilesOfOthers = 1024;

}  // namespace

void Node::obey(const Order& order, std::function<void(std::optional<Status>)> reply) {
  if (!attempt_ || order.attempt != membership_.attempt) return reply(std::nullopt);
  if (order.kind == Kind::kTakeStock) {
    start_moves(order);
    if (order.with_disk) list_disk();
  } else if (order.kind == Kind::kAdvance) {
    advance(order);
  } else if (!attempt_->generation) {
    attempt_->generation = order.generation;
    attempt_->restored = order.pins.agreed;
    attempt_->unreadable = order.unreadable;
    if (disk_ && order.set_aside)
      disk_->save(holdings_.last_to_save(seat_, false, true), [](bool /*well*/) {});
    holdings_.begin(seat_, order.pins.agreed);
  }
  if (disk_ && order.prune_before) disk_->prune(*order.prune_before);
  pending_kind_ = order.kind;
  pending_ = std::move(reply);
  answer_timer_.start(kAnswerAtLatest,
                      [this] { std::exchange(pending_, nullptr)(status(pending_kind_)); });
  port_.serve_waiting();
  on_change();
}

void Node::on_change() {
  if (!pending_ || !has_news(pending_kind_)) return;
  answer_timer_.start(0s, [this] { std::exchange(pending_, nullptr)(status(pending_kind_)); });
}

bool Node::has_news(Kind kind) const {
  if (kind != Kind::kAdvance) return attempt_->arriving.empty() && !attempt_->listing;
  const Pins& pins = holdings_.pins();
  const auto whole = holdings_.whole(seat_);
  return (!whole.empty() && whole.back() > pins.agreed) || (pins.copying && attempt_->copy) ||
         (pins.saving && attempt_->save);
}

Status Node::status(Kind kind) {
  Status status;
  if (kind == Kind::kTakeStock) {
    status = {.busy = !has_news(kind),
              .on_disk = attempt_->on_disk.value_or(std::vector<PieceId>()),
              .not_fetched = attempt_->not_fetched};
    for (const auto& piece : holdings_.pieces()) status.in_memory.push_back(piece.id);
  } else {
    status = {.whole = holdings_.whole(seat_), .copy = attempt_->copy, .save = attempt_->save};
    status.exhausted = std::ranges::any_of(attempt_->ended_ranks, [this](int rank) {
      return holdings_.is_exhausted_without(rank, seat_);
    });
  }
  if (kind == Kind::kAdvance || !status.in_memory.empty() || !status.on_disk.empty()) open_peers();
  status.seat = seat_;
  return status;
}

void Node::open_peers() try {
  if (membership_.launchers == 1 || with_.token().empty()) return;
  if (!peers_) {
    const auto far = net::Address::numeric({membership_.master_addr, 1});
    const auto near = far ? net::Address::source_towards(*far) : std::nullopt;
    const std::string address =
        near ? near->endpoint().host : with_.spec.rendezvous.local_addr.value_or("::");
    peers_.emplace(with_.loop, with_.token(), address,
                   [this](const PieceId& id) { return holdings_.find(id); });
  }
  seat_.address = peers_->address() == "::" ? seat_.host : peers_->address();
  seat_.port = peers_->port();
} catch (const Error& error) {
  if (!std::exchange(warned_of_copies_, true))
    log::warn("kept state cannot be copied between nodes: {}", error.what());
}

// Restoring.

void Node::start_moves(const Order& order) {
  for (const auto& [id, to, from] : order.moves) {
    if (to != membership_.launcher || holdings_.find(id) != nullptr ||
        !attempt_->arriving.insert(id).second)
      continue;
    const auto arrived =
        in_this_attempt([this, id, fetched = from.has_value()](const std::optional<Piece>& piece) {
          attempt_->arriving.erase(id);
          if (piece) {
            holdings_.add(*piece);
          } else if (fetched) {
            attempt_->not_fetched.push_back(id);
          } else {
            std::erase(attempt_->on_disk.value(), id);
          }
          on_change();
        });
    if (!from) {
      disk_.value().load(id, arrived);
      continue;
    }
    open_peers();
    if (!peers_) {
      arrived(std::nullopt);
      continue;
    }
    peers_->fetch(order.seats.at(*from), id, nullptr,
                  [arrived](const std::optional<Piece>& piece, const std::string& problem) {
                    if (!piece) log::warn("cannot fetch the kept state from {}", problem);
                    arrived(piece);
                  });
  }
}

void Node::list_disk() {
  if (!disk_ || attempt_->on_disk || std::exchange(attempt_->listing, true)) return;
  disk_->list(in_this_attempt([this](std::vector<PieceId> pieces) {
    if (pieces.size() > kMostFilesOfOthers) {
      std::erase_if(pieces, [this](const PieceId& id) {
        return id.rank != 0 &&
               (id.rank < seat_.first_rank || id.rank >= seat_.first_rank + seat_.ranks);
      });
    }
    attempt_->on_disk = std::move(pieces);
    attempt_->listing = false;
    on_change();
  }));
}

// Advancing.

void Node::advance(const Order& order) {
  const Pins before = holdings_.pins();
  const Pins& pins = order.pins;
  holdings_.pin(seat_, pins);
  attempt_->exhausted = order.exhausted;
  if (pins.copying != before.copying) attempt_->copy.reset();
  if (pins.saving != before.saving) attempt_->save.reset();
  if (pins.copying && pins.copying != before.copying) start_copy(*pins.copying, order.seats);
  if (pins.saving && pins.saving != before.saving) start_save(*pins.saving);
}

void Node::start_copy(const Version& version, const std::vector<Seat>& seats) {
  struct Progress {
    int awaited = 1;  // until all have been asked for
    bool well = true;
  };
  const auto progress = std::make_shared<Progress>();
  const auto count_down = [this, progress, version] {
    if (--progress->awaited > 0) return;
    attempt_->copy = {version, progress->well};
    on_change();
  };
  const auto arrived = [this, progress, count_down](const std::optional<Piece>& piece,
                                                    const std::string& problem) {
    if (piece) holdings_.add(*piece);
    // A node that has just been lost is told of elsewhere, so only a second failure earns a line.
    if (!piece && std::exchange(progress->well, false) && ++attempt_->failed_copies == 2)
      log::warn("cannot copy the kept state from {}; a lost node may take its state along",
                problem);
    count_down();
  };
  for (const int launcher : copied_by(membership_.launcher, seats, copies(false))) {
    for (const auto& id : seats[launcher].pieces_of(version)) {
      if (holdings_.find(id) != nullptr) continue;
      ++progress->awaited;
      peers_.value().fetch(seats[launcher], id, holdings_.make_room(id.rank, 2).value_or(nullptr),
                           arrived);
    }
  }
  count_down();
}

void Node::start_save(const Version& version) {
  std::vector<Piece> pieces;
  bool whole = disk_.has_value();
  for (const auto& id : seat_.pieces_of(version)) {
    const Piece* piece = holdings_.find(id);
    whole = whole && piece != nullptr;
    if (whole && (!version.replicated() || membership_.launcher == 0)) pieces.push_back(*piece);
  }
  const auto done = in_this_attempt([this, version](bool well) {
    attempt_->save = {version, well};
    on_change();
  });
  whole ? disk_->save(std::move(pieces), done) : done(false);
}

}  // namespace launch::keep
