#include "keep/disk.hpp"

#include <fcntl.h>

#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "keep/files.hpp"
#include "os/files.hpp"

namespace launch::keep {
namespace {

constexpr Duration kLookEvery = 2s;
// The last fsync of a large file shows no progress, and can take long.
constexpr Duration kLongestStall = 5min;

/// One save, on the writer's thread.
struct Write {
  std::string folder;
  std::string job;
  Save save;
  std::set<PieceId> damaged;
  Meter meter;

  struct Outcome {
    Saved saved;
    std::string problem;
  };

  Outcome operator()() const {
    Outcome outcome;
    try {
      try {
        write_files(outcome.saved);
      } catch (const std::system_error& error) {
        const int code = error.code().value();
        if (!save.if_full || (code != ENOSPC && code != EDQUOT)) throw;
        prune(folder, *save.if_full);
        write_files(outcome.saved);
      }
    } catch (const std::exception& error) {
      outcome.saved.well = false;
      outcome.problem = error.what();
    }
    return outcome;
  }

  void write_files(Saved& saved) const {
    if (save.run) write_run(folder, *save.run);
    for (; saved.pieces_stored < save.pieces.size(); ++saved.pieces_stored) {
      const Piece& piece = save.pieces[saved.pieces_stored];
      const bool is_left_to_first =
          save.leaves_replicated_to_first && piece.id.version.replicated();
      if (is_left_to_first && Lease::is_held_by(job, folder)) continue;
      if (!damaged.contains(piece.id) && os::exists(path_of(folder, piece.id))) continue;
      write_piece(folder, piece, meter);
      saved.written.push_back(piece.id);
    }
  }
};

}  // namespace

Disk::Disk(os::Loop& loop, std::string folder)
    : loop_(loop), folder_(std::move(folder)), reader_(loop), writer_(loop), patience_(loop) {}

void Disk::claim(std::function<void(const Error&)> on_refused) {
  if (!lease_) lease_.emplace(loop_, folder_, job_, std::move(on_refused));
}

void Disk::list(std::function<void(Listing)> done) {
  const auto start = [this, done = std::move(done)] {
    reader_.run([folder = folder_] { return list_saves(folder); }, done);
  };
  lease_ ? lease_->when_held(start) : start();
}

void Disk::load(const PieceId& id, Meter meter, OnArrival done) {
  const auto read = [path = path_of(folder_, id), id, meter = std::move(meter)] {
    Arrival arrival = read_piece(os::open_file(path, O_RDONLY | O_NONBLOCK), id, meter);
    if (!arrival.piece) arrival.problem = sformat("{} {}", path, arrival.problem);
    return arrival;
  };
  reader_.run(read, [this, id, done = std::move(done)](const Arrival& arrival) {
    if (arrival.damaged) damaged_.insert(id);
    done(arrival);
  });
}

void Disk::save(Save save, std::function<void(const Saved&)> done) {
  const auto on_written = [this, done = std::move(done)](const Write::Outcome& outcome) {
    const std::string& problem = outcome.problem;
    if (!problem.empty() && problem != last_problem_) {
      log::warn("cannot save the kept state in {}: {}; {}", folder_, problem,
                on_last_save_ ? "the next job starts from an earlier save, if there is one"
                              : "training goes on, and it is tried again");
    }
    last_problem_ = problem;
    for (const auto& id : outcome.saved.written) damaged_.erase(id);
    done(outcome.saved);
  };
  writer_.run(Write{folder_, job_, std::move(save), damaged_, written_}, on_written);
}

void Disk::prune(const Pruning& pruning) {
  const auto work = [folder = folder_, pruning] {
    keep::prune(folder, pruning);
    return true;
  };
  writer_.run(work, [](bool /*done*/) {});
}

void Disk::remove(std::vector<PieceId> pieces) {
  const auto work = [folder = folder_, pieces = std::move(pieces)] {
    for (const auto& id : pieces) remove_piece(folder, id);
    return true;
  };
  writer_.run(work, [](bool /*done*/) {});
}

void Disk::save_at_end(Save last, std::function<void(bool)> done) {
  on_last_save_ = std::move(done);
  last_problem_.clear();
  if (lease_) lease_->set_ending(true);
  watch_progress(*written_, 0s);
  // With nothing to write, this still waits for an earlier save.
  const bool has_state = !last.pieces.empty() || (last.run && last.run->kept);
  save(has_state ? std::move(last) : Save(),
       [this](const Saved& saved) { end_last_save(saved.well); });
}

void Disk::end_last_save(bool well) {
  patience_.cancel();
  if (!on_last_save_) return;
  const auto report = [done = std::exchange(on_last_save_, nullptr), well] { done(well); };
  lease_ ? lease_->release(report) : report();
}

void Disk::watch_progress(std::uint64_t seen, Duration stalled_for) {
  if (stalled_for >= kLongestStall) return give_up();
  patience_.start(kLookEvery, [this, seen, stalled_for] {
    if (!std::exchange(told_of_wait_, true))
      log::say("saving the kept state in {}; Ctrl-C gives that up", folder_);
    watch_progress(*written_, *written_ == seen ? stalled_for + kLookEvery : 0s);
  });
}

void Disk::give_up() {
  if (!on_last_save_) return;
  log::warn("the last kept state is not saved in {}", folder_);
  end_last_save(false);
}

}  // namespace launch::keep
