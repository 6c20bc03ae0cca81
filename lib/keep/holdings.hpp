#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "keep/buffer.hpp"
#include "keep/messages.hpp"

namespace launch::keep {

/// The pieces in one node's memory, and which of them may go. Pure.
class Holdings {
 public:
  void add(Piece piece);
  Piece* find(const PieceId& id);
  std::vector<Piece> pieces() const;

  /// The versions of which every rank of `seat` has its piece, oldest first.
  std::vector<Version> whole(const Seat& seat) const;

  /// Whether no newer version can become whole, if `rank` of `seat` keeps nothing more.
  bool is_exhausted_without(int rank, const Seat& seat) const;

  /// An attempt starts from `restored`. Whatever came after that will be done again, and goes.
  void begin(const Seat& seat, const std::optional<Version>& restored);

  void pin(const Seat& seat, const Pins& pins);
  const Pins& pins() const { return pins_; }

  /// Makes room for one more piece of `rank`, which may have `most`. Nothing if all are needed;
  /// otherwise the buffer that has become free, or null.
  std::optional<std::shared_ptr<Buffer>> make_room(int rank, int most);

  /// What the job's end writes to the disk. Nodes may not reach each other by then, so unless
  /// `newest_is_common` each writes all that could be. `with_copies` adds those of lost nodes.
  std::vector<Piece> last_to_save(const Seat& seat, bool newest_is_common, bool with_copies) const;

 private:
  bool is_needed(const Version& version) const;

  std::map<PieceId, Piece> pieces_;
  Pins pins_;
};

}  // namespace launch::keep
