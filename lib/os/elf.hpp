#pragma once

#include <string>
#include <string_view>

namespace launch::os {

/// The bytes of a section, such as ".dynstr", of a 64-bit ELF file. Empty for any other file.
std::string elf_section(const std::string& path, std::string_view name);

}  // namespace launch::os
