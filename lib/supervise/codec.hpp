#pragma once

#include <string>
#include <string_view>

#include "supervise/outcome.hpp"

/// Outcomes as bytes, for other launchers of the same protocol version. Decoding throws Error.
namespace launch::supervise {

std::string encode(const NodeResult& result);
std::string encode(const Verdict& verdict);
NodeResult decode_node_result(std::string_view bytes);
Verdict decode_verdict(std::string_view bytes);

}  // namespace launch::supervise
