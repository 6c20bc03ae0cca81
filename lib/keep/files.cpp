#include "keep/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "base/error.hpp"
#include "base/text.hpp"
#include "keep/run_file.hpp"
#include "net/sha256.hpp"
#include "os/files.hpp"
#include "os/self.hpp"

namespace launch::keep {
namespace {

constexpr std::size_t kFileChunk = 1 << 20;
constexpr std::size_t kDigestSize = 32;
constexpr std::array<char, 8> kMagic{'L', 'A', 'U', 'N', 'C', 'H', 'K', 'S'};
constexpr std::string_view kRankPrefix = "rank-";

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint32_t format = kFormatVersion;
  std::int32_t world_size = 0;
  std::int64_t rank = 0;
  std::int64_t step = 0;
  std::int64_t generation = 0;
  std::uint64_t size = 0;
  std::array<char, 16> unused{};

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(Header)}; }
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

Header header_of(const PieceId& id, std::uint64_t size) {
  return {.world_size = id.version.world_size,
          .rank = id.rank,
          .step = id.version.step,
          .generation = id.version.generation,
          .size = size};
}

std::string file_name(int rank) {
  return sformat("{}{}.state", kRankPrefix, rank);
}

std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view text) {
  return text.starts_with(prefix) ? parse_integer(text.substr(prefix.size())) : std::nullopt;
}

void throw_unless(bool succeeded, int code = errno) {
  if (!succeeded) throw std::system_error(code, std::generic_category());
}

void put(int fd, std::string_view bytes) {
  const int error = os::write_all(fd, bytes);
  throw_unless(error == 0, error);
}

void sync_folder(const std::string& path) {
  if (const os::Fd folder = os::open_file(path, O_RDONLY | O_DIRECTORY)) ::fsync(folder.get());
}

void write_durably(const std::string& path, const std::function<void(int fd)>& write) {
  const std::string parent = os::parent_path(path);
  const int error = os::make_folders(parent, 0777);
  throw_unless(error == 0, error);
  const std::string draft = sformat("{}.draft-{}", path, os::random_uuid().substr(0, 8));
  const os::Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw_unless(false);
  try {
    write(file.get());
    if (::fsync(file.get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0) throw_unless(false);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
  sync_folder(parent);
}

/// The file's content is not what was written.
struct Damaged {
  const char* how;
};

const std::string& read_exactly(int fd, std::size_t size, std::string& bytes) {
  bytes.clear();
  if (const int error = os::read_all(fd, bytes, size))
    throw launcher_error("cannot be read: {}", errno_text(error));
  if (bytes.size() != size) throw Damaged{"is cut short"};
  return bytes;
}

Piece read_content(int fd, std::uint64_t file_size, const PieceId& id, const Meter& meter) {
  std::string chunk;
  Header header;
  std::memcpy(static_cast<void*>(&header), read_exactly(fd, sizeof(Header), chunk).data(),
              sizeof(Header));
  if (header.magic != kMagic || header.format == 0) throw Damaged{"is not kept state"};
  if (header.format != kFormatVersion)
    throw launcher_error("is in format {}, and this release reads format {}", header.format,
                         kFormatVersion);
  if (header.bytes() != header_of(id, header.size).bytes())
    throw Damaged{"is of another step or rank than its name says"};
  if (header.size != file_size - sizeof(Header) - kDigestSize || header.size > file_size)
    throw Damaged{"is cut short, or too long"};

  const Piece piece{id, header.size, Buffer::of_at_least(header.size)};
  net::Sha256 digest;
  digest.add(header.bytes());
  for (std::uint64_t at = 0; at < piece.size; at += kFileChunk) {
    digest.add(read_exactly(fd, std::min<std::uint64_t>(kFileChunk, piece.size - at), chunk));
    piece.buffer->write(at, chunk);
    *meter += chunk.size();
  }
  if (read_exactly(fd, kDigestSize, chunk) != digest.finish())
    throw Damaged{"is damaged: its checksum differs"};
  return piece;
}

/// Unlike `os::list_folder`, it tells an error from an empty folder.
std::vector<std::string> names_in(const std::string& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

void list_save(const std::string& path, const Version& version, Listing& listing) {
  std::error_code error;
  for (const auto& file : names_in(path, error)) {
    const auto rank = number_after(kRankPrefix, file.substr(0, file.find('.'))).value_or(-1);
    if (rank >= 0 && rank < std::max(version.world_size, 1) &&
        file == file_name(static_cast<int>(rank)))
      listing.pieces.push_back({version, static_cast<int>(rank)});
  }
  if (!error || error == std::errc::not_a_directory) return;
  // It may just have been pruned. A link that leads nowhere is another matter.
  struct stat link{};
  if (::lstat(path.c_str(), &link) != 0 && errno == ENOENT) return;
  listing.problems.push_back({version, sformat("{} cannot be listed: {}", path, error.message())});
}

/// Nothing if there is no such file. Throws Error.
std::optional<Run> read_run(const std::string& path) try {
  const auto text = os::read_file(path);
  if (text) return parse_run_file(*text);
  if (errno != ENOENT) throw launcher_error("cannot be read: {}", errno_text());
  return std::nullopt;
} catch (const Error& error) {
  throw launcher_error("{} {}", path, error.what());
}

}  // namespace

std::string folder_name(const Version& version) {
  return sformat("step-{}_{}_{}", version.step,
                 version.replicated() ? "replicated" : sformat("ranks-{}", version.world_size),
                 version.generation);
}

std::optional<Version> parse_folder_name(std::string_view name) {
  const auto parts = split(name, '_');
  if (parts.size() != 3) return std::nullopt;
  const auto step = number_after("step-", parts[0]);
  const auto world_size = parts[1] == "replicated" ? 0 : number_after("ranks-", parts[1]);
  const auto generation = parse_integer(parts[2]);
  if (step < 0 || world_size < 0 || generation < 0 || generation > kLastGeneration)
    return std::nullopt;
  const Version version{generation.value(), step.value(), static_cast<int>(world_size.value())};
  return folder_name(version) == name ? std::optional(version) : std::nullopt;
}

std::string path_of(const std::string& folder, const PieceId& id) {
  return sformat("{}/{}/{}", folder, folder_name(id.version), file_name(id.rank));
}

Listing list_saves(const std::string& folder) {
  Listing listing;
  std::error_code error;
  for (const auto& name : names_in(folder, error)) {
    if (const auto version = parse_folder_name(name))
      list_save(sformat("{}/{}", folder, name), *version, listing);
  }
  if (error)
    return {.problems = {{.text = sformat("{} cannot be listed: {}", folder, error.message())}}};
  try {
    listing.run = read_run(sformat("{}/{}", folder, kRunFile));
  } catch (const Error& problem) {
    listing.problems.push_back({.text = problem.what()});
  }
  return listing;
}

void write_piece(const std::string& folder, const Piece& piece, const Meter& meter) try {
  write_durably(path_of(folder, piece.id), [&](int fd) {
    net::Sha256 digest;
    const Header header = header_of(piece.id, piece.size);
    digest.add(header.bytes());
    put(fd, header.bytes());
    std::string chunk;
    for (std::uint64_t at = 0; at < piece.size; at += kFileChunk) {
      piece.buffer->read(at, std::min<std::uint64_t>(kFileChunk, piece.size - at), chunk);
      digest.add(chunk);
      put(fd, chunk);
      *meter += chunk.size();
    }
    put(fd, digest.finish());
  });
  sync_folder(folder);
} catch (...) {
  ::rmdir(os::parent_path(path_of(folder, piece.id)).c_str());
  throw;
}

void write_run(const std::string& folder, const Run& run) {
  const std::string path = sformat("{}/{}", folder, kRunFile);
  // A node that joins later may have a folder of its own, which nobody has checked.
  const Run owner = read_run(path).value_or(Run());
  if (owner.kept && owner.name != run.name)
    throw launcher_error("it belongs to the run {}", printable(owner.name));
  // A job that was suspended for longer than its lease must not undo what the next one has written.
  if (owner.kept && owner.generation > run.generation) return;
  const std::string text = format_run_file(run);
  if (os::read_file(path) != text) write_durably(path, [&](int fd) { put(fd, text); });
}

Arrival read_piece(const os::Fd& file, const PieceId& id, const Meter& meter) try {
  struct stat info{};
  if (!file || ::fstat(file.get(), &info) != 0)
    throw launcher_error("cannot be read: {}", errno_text());
  return {read_content(file.get(), info.st_size, id, meter)};
} catch (const Damaged& damaged) {
  return {.problem = damaged.how, .damaged = true};
} catch (const Error& error) {
  return {.problem = error.what()};
}

void prune(const std::string& folder, const Pruning& pruning) {
  // The newer save may be on the disk of a node that has left.
  if (!os::exists(sformat("{}/{}", folder, folder_name(pruning.before)))) return;
  for (const auto& name : os::list_folder(folder)) {
    const auto version = parse_folder_name(name);
    if (!version || !pruning.covers(*version)) continue;
    const std::string path = sformat("{}/{}", folder, name);
    for (const auto& file : os::list_folder(path)) {
      if (file.starts_with(kRankPrefix) && contains(file, ".state"))
        ::unlink(sformat("{}/{}", path, file).c_str());
    }
    ::rmdir(path.c_str());
  }
}

void remove_piece(const std::string& folder, const PieceId& id) {
  const std::string path = path_of(folder, id);
  ::unlink(path.c_str());
  ::rmdir(os::parent_path(path).c_str());
}

}  // namespace launch::keep
