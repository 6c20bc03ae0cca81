#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keep/buffer.hpp"

/// The files of --keep-dir. docs/keep.md has their format, and ranklaunch/_kept_files.py reads it
/// too. Every call may block for as long as the disk does.
namespace launch::keep {

constexpr std::uint32_t kFormatVersion = 1;

/// "step-120_ranks-8_1798513200000000", or with "replicated" in the middle.
std::string folder_name(const Version& version);
std::optional<Version> parse_folder_name(std::string_view name);

std::string path_of(const std::string& folder, const PieceId& id);

std::vector<PieceId> list_pieces(const std::string& folder);

/// The file appears whole or not at all. `progress` counts the bytes written. Throws Error.
void write_piece(const std::string& folder, const Piece& piece,
                 std::atomic<std::uint64_t>& progress);

/// Throws Error, with words that follow the file's name.
Piece read_piece(const std::string& folder, const PieceId& id);
Piece read_piece(const os::Fd& file, const PieceId& id);

/// Removes the versions of earlier steps. Those of a world of another size, and files that are not
/// ours, stay.
void prune(const std::string& folder, const Version& before);

}  // namespace launch::keep
