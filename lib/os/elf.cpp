#include "os/elf.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "os/files.hpp"

namespace launch::os {
namespace {

// A damaged file may claim any size.
constexpr std::uint64_t kLargestSection = 64 << 20;

bool read_exactly(const Fd& file, void* into, std::size_t size, std::uint64_t offset) {
  return ::pread(file.get(), into, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

std::string bytes_of(const Fd& file, const Elf64_Shdr& section) {
  std::string bytes(std::min<std::uint64_t>(section.sh_size, kLargestSection), '\0');
  return read_exactly(file, bytes.data(), bytes.size(), section.sh_offset) ? bytes : "";
}

}  // namespace

std::string elf_section(const std::string& path, std::string_view name) {
  const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
  Elf64_Ehdr header{};
  if (!file || !read_exactly(file, &header, sizeof header, 0)) return "";
  if (!std::equal(header.e_ident, header.e_ident + SELFMAG, ELFMAG) ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shstrndx >= header.e_shnum)
    return "";
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  if (!read_exactly(file, sections.data(), sections.size() * sizeof(Elf64_Shdr), header.e_shoff))
    return "";
  const std::string names = bytes_of(file, sections[header.e_shstrndx]);
  for (const auto& section : sections) {
    if (section.sh_name < names.size() && name == names.c_str() + section.sh_name)
      return bytes_of(file, section);
  }
  return "";
}

}  // namespace launch::os
