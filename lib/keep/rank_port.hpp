#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "keep/buffer.hpp"
#include "os/loop.hpp"
#include "os/net.hpp"

namespace launch::keep {

/// The socket that LAUNCH_KEEP names. ranklaunch/_keep_client.py is the other side, and may be of
/// another release, so these packets keep their meaning:
///
///     keep RANK STEP SIZE REPLICATED  ->  room BUFFER CAPACITY BUFFERS... (with the memfd)
///                                       | skip | copied-by-another | no-memory WHY | error WHY
///     done                                (follows `room`, and gets no reply)
///     restore RANK                    ->  state STEP SIZE (with the memfd) | none | error WHY
class RankPort {
 public:
  struct Request {
    bool restores = false;
    int rank = 0;
    std::int64_t step = 0;
    std::uint64_t size = 0;
    bool replicated = false;
    TimePoint since = Clock::now();
  };

  struct Reply {
    std::string text;
    std::shared_ptr<Buffer> buffer;  ///< goes along
    std::optional<Piece> draft;      ///< which the rank is about to write
  };

  /// Nothing leaves the request waiting, until `serve_waiting`.
  using Serve = std::function<std::optional<Reply>(const Request&)>;

  /// Without a socket, as in a sandbox that forbids them, `name` is empty.
  RankPort(os::Loop& loop, Serve serve, std::function<void(Piece)> on_kept);

  const std::string& name() const { return name_; }

  void serve_waiting();

  /// The request that has waited longest.
  std::optional<Request> longest_waiting() const;

  /// Reads each `done` that has been sent, since a rank's end can be noticed before it.
  void take_last_words();

  /// Does that, and drops every connection with its draft.
  void close_all();

 private:
  struct Client {
    Client(os::Loop& loop, os::Fd connection)
        : socket(std::move(connection)), watch(loop, socket.get()) {}
    os::Fd socket;
    os::Watch watch;
    std::optional<Request> waiting;
    std::optional<Piece> draft;
  };
  using Clients = std::list<Client>;

  void listen(Clients::iterator client);
  bool read_packets(Client& client);
  void try_to_serve(Client& client);

  os::Loop& loop_;
  Serve serve_;
  std::function<void(Piece)> on_kept_;
  std::string name_;
  Clients clients_;
  std::optional<os::Acceptor> acceptor_;
};

}  // namespace launch::keep
