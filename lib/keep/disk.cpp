#include "keep/disk.hpp"

#include <utility>
#include <variant>

#include "base/error.hpp"
#include "base/log.hpp"
#include "keep/files.hpp"
#include "os/files.hpp"

namespace launch::keep {
namespace {

constexpr Duration kLookEvery = 2s;
// The last fsync of a large file shows no progress, and can take long.
constexpr Duration kLongestStall = 5min;

}  // namespace

Disk::Disk(os::Loop& loop, std::string folder)
    : folder_(std::move(folder)), reader_(loop), writer_(loop), patience_(loop) {}

void Disk::list(std::function<void(std::vector<PieceId>)> done) {
  reader_.run([folder = folder_] { return list_pieces(folder); }, std::move(done));
}

void Disk::load(const PieceId& id, std::function<void(std::optional<Piece>)> done) {
  using Loaded = std::variant<Piece, std::string>;
  const auto read = [folder = folder_, id]() -> Loaded {
    try {
      return read_piece(folder, id);
    } catch (const Error& error) {
      return error.what();
    }
  };
  reader_.run(read, [this, id, done = std::move(done)](const Loaded& loaded) {
    unreadable_.erase(id);
    if (const auto* piece = std::get_if<Piece>(&loaded)) return done(*piece);
    log::warn("{} {}, so it is passed over", path_of(folder_, id), std::get<std::string>(loaded));
    unreadable_.insert(id);
    done(std::nullopt);
  });
}

void Disk::save(std::vector<Piece> pieces, std::function<void(bool)> done) {
  const auto write = [folder = folder_, pieces = std::move(pieces), progress = progress_,
                      damaged = unreadable_]() -> std::string {
    try {
      for (const auto& piece : pieces) {
        if (damaged.contains(piece.id) || !os::exists(path_of(folder, piece.id)))
          write_piece(folder, piece, *progress);
      }
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  writer_.run(write, [this, done = std::move(done)](const std::string& problem) {
    if (!problem.empty() && (on_last_save_ || problem != last_problem_)) {
      log::warn("cannot save the kept state in {}: {}; {}", folder_, problem,
                on_last_save_ ? "the next job starts from an earlier save, if there is one"
                              : "training goes on, and it is tried again");
    }
    last_problem_ = problem;
    done(problem.empty());
  });
}

void Disk::prune(const Version& before) {
  if (std::exchange(pruned_before_, before) == before) return;
  writer_.run(
      [folder = folder_, before] {
        keep::prune(folder, before);
        return true;
      },
      [](bool /*done*/) {});
}

void Disk::save_at_end(std::vector<Piece> pieces, std::function<void(bool)> done) {
  on_last_save_ = std::move(done);
  watch_progress(*progress_, 0s);
  save(std::move(pieces), [this](bool well) {
    patience_.cancel();
    if (on_last_save_) std::exchange(on_last_save_, nullptr)(well);
  });
}

void Disk::watch_progress(std::uint64_t seen, Duration stalled_for) {
  if (stalled_for >= kLongestStall) return give_up();
  patience_.start(kLookEvery, [this, seen, stalled_for] {
    if (!std::exchange(told_of_wait_, true))
      log::say("saving the kept state in {}; Ctrl-C gives that up", folder_);
    watch_progress(*progress_, *progress_ == seen ? stalled_for + kLookEvery : 0s);
  });
}

void Disk::give_up() {
  if (!on_last_save_) return;
  patience_.cancel();
  log::warn("the last kept state is not saved in {}", folder_);
  std::exchange(on_last_save_, nullptr)(false);
}

}  // namespace launch::keep
