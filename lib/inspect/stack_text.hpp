#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "inspect/messages.hpp"

namespace launch::inspect {

/// Takes faulthandler's dump out of what a rank wrote, and leaves the rest in `output`.
std::vector<Frame> extract_faulthandler_dump(std::string& output);

/// The main thread in the output of `py-spy dump --json`.
std::vector<Frame> parse_py_spy(std::string_view json);

}  // namespace launch::inspect
