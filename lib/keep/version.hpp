// lib/keep holds the state that ranks give to `ranklaunch.keep`, so that it outlives them.
//
// A `Version` is the whole job's state at one step, and a piece is one rank's part of it. Each
// launcher's `Node` has its pieces in `Buffer`s, and its `Holdings` say which may be overwritten.
// Ranks reach it through the `RankPort`, other nodes through `Peers`, and --keep-dir through
// `Disk`.
//
// The first node's `Leader` puts one `Order` after another to all nodes, and each answers with its
// `Status` (messages.hpp). At the start of an attempt it finds the newest version that can be made
// whole (restoration.hpp). From then on its `Agreement` tells the nodes which versions to pin.
//
// One rule makes this safe: a node gives up a piece only once the leader has named a newer version
// that every rank has kept. So whenever anything dies, all nodes that live have one in common.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

namespace launch::keep {

/// Later ones compare greater.
struct Version {
  /// Rises with every attempt and job. Two attempts may both reach a step, and differ in it.
  std::int64_t generation = 0;
  std::int64_t step = 0;
  int world_size = 0;  ///< 0 where every rank's state is the same, so that one piece is all of it

  bool replicated() const { return world_size == 0; }
  auto operator<=>(const Version&) const = default;
};

struct PieceId {
  Version version;
  int rank = 0;  ///< 0 in a replicated version

  auto operator<=>(const PieceId&) const = default;
};

/// The versions that no node may overwrite, beside all that are newer than `agreed`.
struct Pins {
  std::optional<Version> agreed;   ///< the newest that every rank has kept
  std::optional<Version> copying;  ///< on its way to other nodes
  std::optional<Version> copied;   ///< the newest that has arrived everywhere
  std::optional<Version> saving;   ///< on its way to the disk

  bool operator==(const Pins&) const = default;
};

}  // namespace launch::keep
