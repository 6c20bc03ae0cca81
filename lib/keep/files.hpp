#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keep/buffer.hpp"
#include "keep/messages.hpp"

/// The files of --keep-dir. docs/keep.md has their format, and ranklaunch/_kept_files.py reads it
/// too. Every call may block for as long as the disk does.
namespace launch::keep {

constexpr std::uint32_t kFormatVersion = 1;

/// "step-120_ranks-8_1798513200000000", or with "replicated" in the middle.
std::string folder_name(const Version& version);
std::optional<Version> parse_folder_name(std::string_view name);

std::string path_of(const std::string& folder, const PieceId& id);

Listing list_saves(const std::string& folder);

/// A file appears whole or not at all. These throw std::system_error, or else Error.
void write_piece(const std::string& folder, const Piece& piece, const Meter& meter);
void write_run(const std::string& folder, const Run& run);

/// The words of a problem follow the file's name.
Arrival read_piece(const os::Fd& file, const PieceId& id, const Meter& meter);

/// It does nothing in a folder that has no part of the newer save. Files that are not ours stay.
void prune(const std::string& folder, const Pruning& pruning);
void remove_piece(const std::string& folder, const PieceId& id);

}  // namespace launch::keep
