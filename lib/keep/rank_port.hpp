#pragma once

#include <sys/types.h>

#include <cstdint>
#include <list>
#include <map>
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
///     keep RANK STEP SIZE REPLICATED [DIGEST]
///                   ->  room BUFFER CAPACITY BUFFERS... (with the memfd)
///                     | skip | copied-by-another | no-memory WHY | error WHY
///     done              (follows `room`, and gets no reply)
///     sound STEP        (stands for each `keep` once another rank copies, and gets no reply)
///     unsound           (a collective has failed; it gets no reply)
///     restore RANK  ->  state STEP SIZE (with the memfd) | none | error WHY
///
/// A script may change its RANK, so that counts only for a process that is below none of our ranks.
class RankPort {
 public:
  struct Request {
    bool restores = false;
    int rank = 0;
    std::int64_t step = 0;
    std::uint64_t size = 0;
    bool replicated = false;
    /// Of samples of a replicated state, at the first call.
    std::optional<std::int64_t> digest;
    TimePoint since = Clock::now();
  };

  struct Reply {
    std::string text;
    std::shared_ptr<Buffer> buffer;  ///< goes along
    std::optional<Piece> draft;      ///< which the rank is about to write
  };

  struct Listener {
    virtual ~Listener() = default;
    /// Nothing leaves the request waiting, until `serve_waiting`. An Error goes to the rank.
    virtual std::optional<Reply> serve(const Request& request) = 0;
    virtual void on_done(int rank, Piece piece) = 0;
    virtual void on_sound(int rank, std::int64_t step) = 0;
    virtual void on_unsound() = 0;
  };

  /// Without a socket, as in a sandbox that forbids them, `name` is empty.
  RankPort(os::Loop& loop, Listener& listener);

  const std::string& name() const { return name_; }

  /// The attempt's ranks, by pid. Requests wait for this.
  void set_ranks(std::map<pid_t, int> ranks);

  void serve_waiting();

  /// The request that has waited longest.
  std::optional<Request> longest_waiting() const;

  /// Reads all that has been sent, since a rank's end can be noticed before it.
  void take_last_words();

  /// Does that, and drops every connection with its draft.
  void close_all();

 private:
  struct Client {
    Client(os::Loop& loop, os::Fd connection)
        : socket(std::move(connection)), watch(loop, socket.get()) {}
    os::Fd socket;
    os::Watch watch;
    std::optional<int> rank;
    bool keeps = false;
    std::optional<Request> waiting;
    std::optional<Piece> draft;
  };
  using Clients = std::list<Client>;

  void listen(Clients::iterator client);
  bool read_packets(Client& client);
  void take_packet(Client& client, std::string_view packet);
  void try_to_serve(Client& client);
  void identify(Client& client);

  os::Loop& loop_;
  Listener& listener_;
  std::map<pid_t, int> ranks_;
  std::string name_;
  Clients clients_;
  std::optional<os::Acceptor> acceptor_;
};

}  // namespace launch::keep
