#include "keep/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"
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

void write_content(int fd, const Piece& piece, std::atomic<std::uint64_t>& progress) {
  net::Sha256 digest;
  const auto put = [&](std::string_view bytes) {
    if (const int error = os::write_all(fd, bytes)) throw launcher_error("{}", errno_text(error));
    progress += bytes.size();
  };
  const Header header = header_of(piece.id, piece.size);
  digest.add(header.bytes());
  put(header.bytes());
  std::string chunk;
  for (std::uint64_t at = 0; at < piece.size; at += kFileChunk) {
    piece.buffer->read(at, std::min<std::uint64_t>(kFileChunk, piece.size - at), chunk);
    digest.add(chunk);
    put(chunk);
  }
  put(digest.finish());
  if (::fsync(fd) != 0) throw launcher_error("{}", errno_text());
}

void sync_folder(const std::string& path) {
  if (const os::Fd folder = os::open_file(path, O_RDONLY | O_DIRECTORY)) ::fsync(folder.get());
}

const std::string& read_exactly(int fd, std::size_t size, std::string& bytes) {
  bytes.clear();
  if (const int error = os::read_all(fd, bytes, size))
    throw launcher_error("cannot be read: {}", errno_text(error));
  if (bytes.size() != size) throw launcher_error("is cut short");
  return bytes;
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
  constexpr std::int64_t kFarFuture = 1LL << 62;
  if (step < 0 || world_size < 0 || generation < 0 || generation > kFarFuture) return std::nullopt;
  const Version version{generation.value(), step.value(), static_cast<int>(world_size.value())};
  return folder_name(version) == name ? std::optional(version) : std::nullopt;
}

std::string path_of(const std::string& folder, const PieceId& id) {
  return sformat("{}/{}/{}", folder, folder_name(id.version), file_name(id.rank));
}

std::vector<PieceId> list_pieces(const std::string& folder) {
  std::vector<PieceId> pieces;
  for (const auto& name : os::list_folder(folder)) {
    const auto version = parse_folder_name(name);
    if (!version) continue;
    for (const auto& file : os::list_folder(sformat("{}/{}", folder, name))) {
      const auto rank = number_after(kRankPrefix, file.substr(0, file.find('.'))).value_or(-1);
      if (rank >= 0 && rank < std::max(version->world_size, 1) &&
          file == file_name(static_cast<int>(rank)))
        pieces.push_back({*version, static_cast<int>(rank)});
    }
  }
  return pieces;
}

void write_piece(const std::string& folder, const Piece& piece,
                 std::atomic<std::uint64_t>& progress) {
  const std::string path = path_of(folder, piece.id);
  const std::string parent = os::parent_path(path);
  if (const int error = os::make_folders(parent, 0777))
    throw launcher_error("{}", errno_text(error));
  const std::string draft = sformat("{}.draft-{}", path, os::random_uuid().substr(0, 8));
  const os::Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw launcher_error("{}", errno_text());
  try {
    write_content(file.get(), piece, progress);
    if (::rename(draft.c_str(), path.c_str()) != 0) throw launcher_error("{}", errno_text());
  } catch (const Error&) {
    ::unlink(draft.c_str());
    ::rmdir(parent.c_str());
    throw;
  }
  sync_folder(parent);
  sync_folder(folder);
}

Piece read_piece(const std::string& folder, const PieceId& id) {
  return read_piece(os::open_file(path_of(folder, id), O_RDONLY | O_NONBLOCK), id);
}

Piece read_piece(const os::Fd& file, const PieceId& id) {
  struct stat info{};
  if (!file || ::fstat(file.get(), &info) != 0)
    throw launcher_error("cannot be read: {}", errno_text());
  std::string chunk;
  Header header;
  std::memcpy(static_cast<void*>(&header), read_exactly(file.get(), sizeof(Header), chunk).data(),
              sizeof(Header));
  if (header.magic != kMagic) throw launcher_error("is not kept state");
  if (header.format != kFormatVersion)
    throw launcher_error("is in format {}, and this release reads format {}", header.format,
                         kFormatVersion);
  if (header.bytes() != header_of(id, header.size).bytes())
    throw launcher_error("is of another step or rank than its name says");
  if (header.size != static_cast<std::uint64_t>(info.st_size) - sizeof(Header) - kDigestSize ||
      header.size > static_cast<std::uint64_t>(info.st_size))
    throw launcher_error("is cut short, or too long");

  const Piece piece{id, header.size, Buffer::of_at_least(header.size)};
  net::Sha256 digest;
  digest.add(header.bytes());
  for (std::uint64_t at = 0; at < piece.size; at += kFileChunk) {
    digest.add(
        read_exactly(file.get(), std::min<std::uint64_t>(kFileChunk, piece.size - at), chunk));
    piece.buffer->write(at, chunk);
  }
  if (read_exactly(file.get(), kDigestSize, chunk) != digest.finish())
    throw launcher_error("is damaged: its checksum differs");
  return piece;
}

void prune(const std::string& folder, const Version& before) {
  for (const auto& name : os::list_folder(folder)) {
    const auto version = parse_folder_name(name);
    if (!version || version->world_size != before.world_size || version->step >= before.step ||
        *version > before)
      continue;
    const std::string path = sformat("{}/{}", folder, name);
    for (const auto& file : os::list_folder(path)) {
      if (file.starts_with(kRankPrefix) && contains(file, ".state"))
        ::unlink(sformat("{}/{}", path, file).c_str());
    }
    ::rmdir(path.c_str());
  }
}

}  // namespace launch::keep
