// What the leader and the nodes tell each other. Any change raises rpc::kProtocolVersion.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keep/version.hpp"

namespace launch::keep {

/// An order starts with this, which tells it from the launchers' other questions.
constexpr std::string_view kOrderMark = "keep:";

/// A launcher's place in the attempt.
struct Seat {
  std::string host;
  int first_rank = 0;
  int ranks = 0;
  std::string address;
  int port = 0;  ///< where others fetch its pieces; 0 without a token

  /// The pieces of `version` that its ranks need.
  std::vector<PieceId> pieces_of(const Version& version) const {
    if (version.replicated()) return {{version, 0}};
    std::vector<PieceId> pieces;
    for (int rank = first_rank; rank < first_rank + ranks; ++rank)
      pieces.push_back({version, rank});
    return pieces;
  }
};

/// Brings a piece into a launcher's memory.
struct Move {
  PieceId piece;
  int to = 0;
  std::optional<int> from;  ///< another launcher; none is its own --keep-dir
};

struct Order {
  enum class Kind {
    kTakeStock,  ///< carry out `moves`, and list what you have
    kBegin,      ///< the attempt starts from `pins.agreed`, in `generation`
    kAdvance,    ///< take on `pins`, and answer once there is news
  };
  Kind kind = Kind::kTakeStock;
  int attempt = 0;
  bool with_disk = false;
  std::vector<Move> moves;
  std::vector<Seat> seats;  ///< by launcher; only where a move or a new round of copies needs them
  std::int64_t generation = 0;
  bool set_aside = false;   ///< kBegin passes over a whole version, which must first be saved
  bool unreadable = false;  ///< kBegin has no version, though there are saves that would fit
  Pins pins;
  std::optional<Version> prune_before;  ///< on the disk, earlier steps than this one's may go
  bool exhausted = false;               ///< some node's status says so
};

/// How a node's part in copying or saving a version has ended.
struct Finished {
  Version version;
  bool well = true;
};

struct Status {
  Seat seat;

  // After kTakeStock.
  bool busy = false;  ///< so the lists are not final
  std::vector<PieceId> in_memory;
  std::vector<PieceId> on_disk;
  std::vector<PieceId> not_fetched;  ///< it has tried

  // After kAdvance.
  std::vector<Version> whole;  ///< kept by all of its ranks
  std::optional<Finished> copy;
  std::optional<Finished> save;
  bool exhausted = false;  ///< a rank has ended, and has left nothing newer than what is agreed
};

/// The body of a call for a piece's size, or for its bytes from `offset` on.
struct ChunkRequest {
  PieceId piece;
  std::uint64_t offset = 0;
};

}  // namespace launch::keep
