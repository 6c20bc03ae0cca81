#include "keep/messages.hpp"
#include "rpc/cbor.hpp"

namespace launch::keep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Version, generation, step, world_size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PieceId, version, rank)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pins, agreed, copying, copied, saving)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Seat, host, first_rank, ranks, address, port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Move, piece, to, from)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, kind, attempt, with_disk, moves, seats, generation,
                                   set_aside, unreadable, pins, prune_before, exhausted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finished, version, well)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Status, seat, busy, in_memory, on_disk, not_fetched, whole, copy,
                                   save, exhausted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChunkRequest, piece, offset)

}  // namespace launch::keep

LAUNCH_WIRE_TYPE(launch::keep::Order);
LAUNCH_WIRE_TYPE(launch::keep::Status);
LAUNCH_WIRE_TYPE(launch::keep::ChunkRequest);
