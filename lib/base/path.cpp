#include "base/path.hpp"

#include <filesystem>

namespace launch {

std::string file_name(std::string_view path) {
  return std::filesystem::path(path).filename();
}

}  // namespace launch
