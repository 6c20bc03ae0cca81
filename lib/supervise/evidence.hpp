#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "supervise/outcome.hpp"

/// Reads what a rank left behind.
namespace launch::supervise {

struct Finding {
  Complaint complaint;     ///< without its time
  std::size_t offset = 0;  ///< where in the output it stands
};

/// The error with which a rank's output ends, if it ends with one.
std::optional<Finding> find_complaint(std::string_view output);

/// Reads a TORCHELASTIC_ERROR_FILE. Its time has whole seconds only.
std::optional<Complaint> read_error_file(std::string_view json);

/// The last `count` lines as a terminal would have left them, made printable.
std::string last_lines(std::string_view output, std::size_t count);

/// Whether the output ends with the prompt of a debugger.
bool ends_at_debugger(std::string_view output);

/// Whether a rank that has ended with this output was cut short by the end of its input.
bool ran_out_of_input(std::string_view output, const std::optional<Complaint>& complaint);

enum class Fate {
  kSuccess,
  kFailure,
  kVictim,  ///< it failed, but only says that a peer went away
};

Fate fate_of(const RankResult& rank);

}  // namespace launch::supervise
